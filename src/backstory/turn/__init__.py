"""One round trip: reconcile the request with the log, recall, fit the prompt to the window, record the reply.

Nothing here calls a model or touches the network, so the wrapper, the proxy and the integrations all drive it.
"""

from backstory.formats.base import Format
from backstory.records import Json
from backstory.turn.base import Turn
from backstory.turn.held import HeldTurn
from backstory.turn.managed import ManagedTurn
from backstory.turn.scope import Origin, Scope
from backstory.turn.threaded import ThreadedTurn


def begin(scope: Scope, wire: Format, body: Json, origin: Origin) -> Turn:
    """Start a turn for a scope that has a user, a conversation or both."""
    if scope.conversation is None:
        return ThreadedTurn(scope, wire, body, origin)
    return (HeldTurn if wire.provider_has_history(body) else ManagedTurn)(scope, wire, body, origin)
