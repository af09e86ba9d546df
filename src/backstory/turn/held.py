"""A turn in a named conversation whose history the provider keeps: record and recall, but add nothing."""

from backstory.formats.base import Format, Reply
from backstory.ledger.log import Append
from backstory.recall import block
from backstory.recall.service import Allowance, Shown
from backstory.records import Entry, Json
from backstory.tracing import traced
from backstory.turn import tail as tails
from backstory.turn.base import Turn, newest_question, with_quotes
from backstory.turn.reconcile import reconcile
from backstory.turn.scope import Origin, Scope


class HeldTurn(Turn):
    def __init__(self, scope: Scope, wire: Format, body: Json, origin: Origin) -> None:
        super().__init__(scope, wire, body, origin)
        self._chat = scope.namespace.chat(scope.user, scope.conversation or "")
        with traced("load"):
            loaded = tails.load(scope, self._chat, scope.context_tokens)
            self._view = loaded.tail.view
            self._asked, self._after, self._mark = reconcile(self._chat, loaded.tail, self.incoming, scope, origin)
        messages = list(self.incoming.messages)
        if (place := newest_question(self._asked)) is not None:
            steps = loaded.tail.steps
            shown = Shown.of((id for step in steps for id in step.ids), (m for step in steps for m in step.quoted))
            budget = Allowance(scope.recall_tokens)
            text = self._asked[place].reading.content.text
            self.found = self._recall(loaded.places, text, loaded.tail.last_turn(), shown, budget, loaded.pinned)
            self._asked = with_quotes(self._asked, place, self.found)
            if self.found.matches:
                place -= len(self._asked)
                messages[place] = wire.prefixed(messages[place], block.render(self.found.matches) + "\n\n")
        self._send(messages)

    def _save(self, reply: Reply) -> list[Entry]:
        request = Append(
            lines=self._exchange(self._asked, reply),
            after=self._after,
            exchange=self._mark.ended(reply),
            quoted=[quote.id for quote in self.found.quotes],
        )
        return self._append(self._chat, request, self._view)[1]
