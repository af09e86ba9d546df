"""What the prompt of one reply held, as far as that can still be known."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from backstory import tokens
from backstory.conversation import Conversation
from backstory.engine import binding_of
from backstory.ledger import ids, sources, standing
from backstory.ledger.conversations import digests
from backstory.ledger.conversations.branches import back_from
from backstory.ledger.conversations.log import Log
from backstory.ledger.rows import NOT_SAID, Pin, Quote, Record, Stamp
from backstory.ledger.shelf import Shelf
from backstory.ledger.sources import Source
from backstory.recall import block
from backstory.recall.values import Match, Query
from backstory.records import Hit
from backstory.server.inspecting.transcript import EntryView, Spending, line_of
from backstory.turn.prompt.assembly import summary_text
from backstory.turn.prompt.budget import Budget
from backstory.turn.rider import Rider

_SEARCH_DEPTH = 50


class Quoted(Struct):
    """A hit's `score` is the one it had then. Its `why` comes from searching again, and is empty if that misses it."""

    hit: Hit
    briefed: bool
    earlier: bool  # it came with an earlier message of the prompt
    owner: str | None  # another user, whose memory the turn could also recall from
    withdrawn: bool  # its source has been set aside, replaced or dismissed since, or has expired


class Explanation(Struct):
    """Of a prompt that Backstory did not make, only what rode on the question is `known`."""

    known: Literal["all", "question", "nothing"]
    question: EntryView | None  # None if it was forgotten
    quoted: list[Quoted]
    block: str  # what rode on the question, less what is gone
    gone: int  # quotes that were erased since
    hidden: int  # quotes of other users, whom the viewer may not see
    start: int = 0  # the prompt had the messages after this seq
    summarised_through: int = 0
    summary: str | None = None  # None too if it has been erased or replaced
    spending: Spending | None = None


def explain(conversation: Conversation, seq: int, sees_others: bool) -> Explanation | None:
    log = binding_of(conversation).scope.log
    log.view()  # refuses another caller's conversation
    if (entry := log.record(seq)) is None or entry.erased:
        return None
    reply = [entry, *takewhile(lambda record: record.batch == entry.batch, log.records(seq, first=8))]
    held, asked = next((record.held for record in reply if record.held), None), log.record(entry.user_seq)
    shown = [*back_from(log, entry.parent, held.start, first=64)] if held else []
    ridden = [*filter(None, [asked]), *(record for record in shown if record.seq != entry.user_seq)]
    quotes = [(record, quote) for record in ridden for quote in record.quotes]
    shelves = _shelves(log, {quote.shelf for _, quote in quotes}, sees_others)
    stored, live = _looked_up(shelves, [quote for _, quote in quotes])
    matches = [(record, Match.of(quote, stored[quote])) for record, quote in quotes if quote in stored]
    own = [match for record, match in matches if record is asked]
    reasons = _reasons(conversation, asked) if asked and own else {}
    quoted = [
        Quoted(
            block.hit(replace(match, why=reasons.get(match.source.id, "") if record is asked else "")),
            match.section != "recalled",
            record is not asked,
            shelves[match.shelf].user if match.shelf else None,
            match.quote() not in live,
        )
        for record, match in matches
        if match.section not in NOT_SAID
    ]
    rider = Rider(
        [match for match in own if match.section != "recalled"],
        [match for match in own if match.section == "recalled"],
        (asked and asked.stamp) or Stamp(),
    )
    hidden = sum(quote.shelf not in shelves for _, quote in quotes)
    explanation = Explanation(
        "all" if held else "question" if asked and (asked.rider or entry.reply) and not asked.erased else "nothing",
        line_of(log, asked) if asked and not asked.erased else None,
        sorted(quoted, key=lambda each: -each.hit.score),
        rider.text(),
        max(held.quotes if held else 0, len(quotes)) - len(matches) - hidden,
        hidden,
    )
    if held is None:
        return explanation
    digest = digests.ending_at(log, held.digest)
    # One that was erased may have been made again up to the same seq, in other words.
    is_the_same = (
        digest
        and tokens.estimate(summary_text(digest, Budget(held.limit, held.reply_cap, held.fixed, 1))) == held.summary
    )
    return replace(
        explanation,
        start=held.start,
        summarised_through=held.digest,
        summary=digest.summary if digest and is_the_same else None,
        spending=Spending.of(held),
    )


def _shelves(log: Log, names: set[str], sees_others: bool) -> dict[str, Shelf]:
    """Return the shelves that the viewer may read, by their names in quotes: their own, and others of its namespace."""
    store, namespace = log.shelf.store, log.shelf.name.partition(".")[0]
    others = (name for name in names if sees_others and name.partition(".")[0] == namespace)
    found = (Shelf(store, name, label.decode()) for each in others for name, label in store.shelves(each))
    return {"": log.shelf} | {shelf.name: shelf for shelf in found}


def _looked_up(shelves: Mapping[str, Shelf], quotes: Sequence[Quote]) -> tuple[dict[Quote, Source], set[Quote]]:
    """Return the sources that are still stored, and the quotes that a prompt would still show."""
    live = sources.resolve(shelves[""], list(shelves.values()), quotes)
    stored: dict[Quote, Source] = {}
    for name, shelf in shelves.items():
        withdrawn = [q for q in quotes if q.shelf == name and q not in live and q.section not in NOT_SAID]
        found = sources.as_stored(shelf, {quote.id for quote in withdrawn}) if withdrawn else {}
        stored |= {quote: found[quote.id] for quote in withdrawn if quote.id in found}
    return live | stored, set(live)


def _reasons(conversation: Conversation, asked: Record) -> dict[str, str]:
    """A reason names words of its source, so it is not stored: it would outlive that source's erasure."""
    log, recaller = binding_of(conversation).scope.log, binding_of(conversation).engine.recaller
    if recaller is None:
        return {}
    itself, text = {ids.entry_id(log.key, asked.seq)}, asked.read().content.text
    query = Query(text=text, now=asked.at, until=asked.at, exclude=itself, speaker=asked.speaker)
    reasons = {match.source.id: match.why for match in recaller.search(log.shelf, query, _SEARCH_DEPTH)}
    pinned = standing.read(log.shelf, standing.FOR_RECALL).pinned
    return reasons | {each.passage.id if isinstance(each, Pin) else each.id: "pinned" for each in pinned}
