"""A turn with a user but no conversation. The application owns the history, and Backstory only adds recall.

Exchanges are threaded into unnamed conversations by a hash of question and reply, so that a request which resends
an exchange finds where it was stored, and what was recalled into it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from backstory.errors import Conflict, StoreError
from backstory.formats import refusals
from backstory.formats.base import Format, Reply
from backstory.formats.reading import fingerprint
from backstory.ledger import keys, notes
from backstory.ledger.log import Append
from backstory.ledger.rows import Head, Quote, Thread, decode, encode
from backstory.ledger.shelf import Chat, ReadAhead, Shelf, View
from backstory.recall import block, feed
from backstory.recall.service import Allowance, Place, Shown
from backstory.recall.source import Match
from backstory.records import Entry, Json
from backstory.tracing import traced
from backstory.turn.base import Turn, newest_question, with_quotes
from backstory.turn.reconcile import following, withhold_erased
from backstory.turn.scope import Origin, Scope


class ThreadedTurn(Turn):
    def __init__(self, scope: Scope, wire: Format, body: Json, origin: Origin) -> None:
        super().__init__(scope, wire, body, origin)
        incoming = self.incoming
        self._shelf = scope.namespace.shelf(scope.user or "")
        prompting = incoming.last_prompting()
        self._replied = next((place for place in incoming.assistants() if place < prompting), -1)
        self._start = incoming.after_reply(self._replied) if self._replied >= 0 else 0
        self._asked = incoming.drafts(self._start, scope.speaker)
        self._epoch: int | None = None  # stays None if the store could not be read
        self._blocks: dict[int, list[Match]] = {}
        self._thread: Thread | None = None
        self._thread_view: View | None = None
        self._wanted: set[str] = set()
        try:
            self._recall_and_replay()
        except StoreError as error:
            scope.engine.events.degraded("recall", error, scope.user)
        messages = list(incoming.messages)
        for place, matches in self._blocks.items():
            messages[place] = wire.prefixed(messages[place], block.render(matches) + "\n\n")
        if self._blocks or messages != wire.messages(body)[len(incoming.instructions) :]:
            self._send(messages)
        else:
            self.request = body

    def recover(self, error: str) -> bool:
        """Thinking goes stale when something that was recalled before it is erased."""
        if not isinstance(self.wire.refusal(error), refusals.StaleSignature):
            return False
        sent = self.request
        self.request = self.wire.with_messages(sent, self.wire.unsigned(self.wire.messages(sent)))
        return self.request != sent

    def _recall_and_replay(self) -> None:
        scope, incoming = self.scope, self.incoming
        marks = [incoming.mark(place) for place in range(self._start)]
        replays = _replay_keys([(incoming.reading(place).role, mark) for place, mark in enumerate(marks)])
        thread_key = self._previous_key()
        with traced("load"):
            expected = scope.engine.read_ahead.get(self._shelf.name + thread_key) or set()
            snapshot = self._shelf.read([thread_key, *replays.values(), *expected], [notes.PINNED])
            shelf, rows = replace(self._shelf, ahead=ReadAhead(expected, snapshot, self._wanted)), snapshot.rows
            quotes = {place: decode(rows[key], list[Quote]) for place, key in replays.items() if key in rows}
            resolved = feed.resolve(shelf, scope.also, (quote for each in quotes.values() for quote in each))
        self._epoch = snapshot.epoch
        self._thread = decode(rows[thread_key], Thread) if thread_key in rows else None
        self._thread_view = Chat(shelf, self._thread.chat, "").read()[0] if self._thread else None
        for asked_at, each in quotes.items():
            if matches := [resolved[quote] for quote in each if quote in resolved]:
                self._blocks[asked_at] = matches

        if (place := newest_question(self._asked)) is None or scope.engine.recaller is None:
            return
        shown = Shown.of(self._stored_ids(shelf, marks), resolved.values())
        places = [Place(self._shelf, snapshot.version), *map(Place, scope.also)]
        previous = "\n".join(incoming.reading(i).content.text for i in range(max(self._start - 2, 0), self._start))
        budget = Allowance(scope.recall_tokens)
        text = self._asked[place].reading.content.text
        self.found = self._recall(places, text, previous, shown, budget, notes.live(snapshot.spans[0]))
        self._asked = with_quotes(self._asked, place, self.found)
        if self.found.matches:
            self._blocks[self._start + place] = self.found.matches

    def _stored_ids(self, shelf: Shelf, marks: Sequence[str]) -> set[str]:
        """Return the ids of the entries that the request resends, following a thread back through its forks."""
        ids: set[str] = set()
        # The provider shows the model all that it holds.
        left = 10**9 if self.wire.provider_has_history(self.body) else len(marks)
        thread = self._thread
        while thread and left > 0:
            ids.update(keys.entry_id(thread.chat, seq) for seq in range(max(thread.seq - left, 0) + 1, thread.seq + 1))
            left -= thread.seq
            key = f"thread/{thread.chat}"
            row = shelf.read([key]).rows.get(key) if left > 0 else None
            thread = decode(row, Thread) if row else None
        return ids

    def _previous_key(self) -> str:
        if previous_id := self.wire.previous_reply(self.body):
            return _thread_key(str(previous_id))
        incoming = self.incoming
        said = [(incoming.reading(place).role, incoming.mark(place)) for place in range(self._replied + 1)]
        return _exchange_key(said)

    def _save(self, reply: Reply) -> list[Entry]:
        try:
            return self._store(reply)
        except (StoreError, Conflict) as error:
            self.scope.engine.events.degraded("saving", error, self.scope.user)
            return []

    def _store(self, reply: Reply) -> list[Entry]:
        chat, view, forked = self._place_to_store()
        asked = self._asked
        if forked:
            follows = self.incoming.mark_before(self._start) or self._mark_at(forked)
            asked = following(follows, asked)
            asked = withhold_erased(self._shelf, keys.THREADS, asked, follows) if view.epoch else asked
        lines = self._exchange(asked, reply)
        before = [("assistant", self.incoming.mark(self._replied))] if self._replied >= 0 else []
        said = before + [(line.reading.role, line.record.mark) for line in lines]

        def thread_rows(head: Head) -> Mapping[str, bytes]:
            here = encode(Thread(chat.key, head.last))
            rows = {_exchange_key(said): here} | ({_thread_key(reply.id): here} if reply.id else {})
            rows |= {f"thread/{chat.key}": encode(forked)} if forked else {}
            for place, key in _replay_keys(said).items():
                # Also when empty, since an earlier exchange in the same words may have left quotes here.
                rows[key] = encode(lines[place - len(before)].record.quotes)
            return rows

        wanted = {*self._wanted, keys.head(chat.key), f"thread/{chat.key}", *feed.keys_for(self.found.quotes)}
        for key in filter(None, (_exchange_key(said), reply.id and _thread_key(reply.id))):
            self.scope.engine.read_ahead.put(self._shelf.name + key, wanted, len(wanted))
        quoted = [match.source.id for matches in self._blocks.values() for match in matches]
        return self._append(chat, Append(lines=lines, quoted=quoted, extra=thread_rows), view)[1]

    def _mark_at(self, thread: Thread) -> str:
        record = self.scope.namespace.chat_at(self.scope.user, thread.chat).record(thread.seq)
        return record.mark if record else ""

    def _place_to_store(self) -> tuple[Chat, View, Thread | None]:
        """Return the thread that ends with the exchange before this one, or else a new one and what it forks from."""
        namespace, user, thread = self.scope.namespace, self.scope.user, self._thread
        epoch = self._shelf.read().epoch if self._epoch is None else self._epoch
        if thread and (view := self._thread_view):
            if view.head.id and view.head.tip == thread.seq:
                return namespace.chat_at(user, thread.chat, view.head.id), view._replace(epoch=epoch), None
            if any(erasure.empties(thread.chat) for erasure in self._shelf.erasures(epoch)):
                raise Conflict("The conversation was erased during the turn.")
        return namespace.chat(user, keys.new_thread_id()), View(Head(), 0, 0, epoch), thread


def _thread_key(*parts: str) -> str:
    return f"thread/{fingerprint(*parts, length=32)}"


def _exchange_key(said: Sequence[tuple[str, str]]) -> str:
    """Hash the last reply among the roles and marks, and the message that it answered."""
    newest_first = [(role, mark) for role, mark in reversed(said) if mark]
    reply = next((mark for role, mark in newest_first if role == "assistant"), "")
    return _thread_key(next((mark for role, mark in newest_first if role != "assistant"), ""), reply)


def _replay_keys(said: Sequence[tuple[str, str]]) -> dict[int, str]:
    """Return a key for each question that was answered, from it and the assistant's messages on either side."""
    found, before, question = {}, "", None
    for place, (role, mark) in enumerate(said):
        if role == "user":
            question = place
        elif role == "assistant" and mark:
            if question is not None:
                found[question] = f"replay/{fingerprint(before, said[question][1], mark, length=32)}"
            before, question = mark, None
    return found
