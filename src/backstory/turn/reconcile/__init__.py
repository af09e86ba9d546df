"""The second step: what a request means. docs/behaviour.md has the rules.

anchor      finds the last reply that the request and the log have in common; what follows it is new
placing     decides where that goes, and tells a retry
branching   decides what a request does that goes on from somewhere other than the end
alignment   compares the history that a request carries with the log's, by `pairing`
erased      keeps out what a client resends after it was erased
decision    puts those together
"""

from backstory.turn.reconcile.decision import Reconciled, reconcile

__all__ = ["Reconciled", "reconcile"]
