"""What the inspector shows and the public API does not: recalled quotes, entries set aside, watermarks, the budget.

Nothing here writes, and each figure comes from the code that builds prompts.
"""

from collections.abc import Sequence
from datetime import datetime
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from backstory import tokens
from backstory.conversation import Conversation
from backstory.engine import binding_of
from backstory.formats import FORMATS
from backstory.formats.reading import Call, Role
from backstory.ledger import ids
from backstory.ledger.conversations import digests
from backstory.ledger.conversations.log import Log
from backstory.ledger.rows import NOT_SAID, Record, moment
from backstory.recall import block
from backstory.recall.values import Match, Query
from backstory.records import ConversationInfo, Digest, Hit
from backstory.turn import rider
from backstory.turn.prompt.assembly import Prompt, summary_text
from backstory.turn.prompt.budget import Budget, scale_of
from backstory.turn.prompt.step import Style
from backstory.turn.rider import NO_RIDER
from backstory.user import User

_SHOWN_CHARACTERS = 20_000
_PREVIEW_CHARACTERS = 120
_EARLIER_ENTRIES = 200
_SEARCH_DEPTH = 50


class Preview(Struct):
    id: str
    title: str | None
    updated_at: datetime
    opening: str


class EntryView(Struct):
    """An entry as a reader sees it. `recalled` counts what was attached to it, or to the user's message before."""

    id: str
    seq: int
    role: Role
    text: str
    calls: list[Call]
    at: datetime
    speaker: str | None
    interrupted: bool
    aside: bool
    side: bool
    left_out: bool  # the application resends it with omissions, or not at all
    recalled: int


class Spending(Struct):
    """How the next prompt would spend its window, in estimated tokens, before its own message and recall."""

    limit: int
    model: str | None
    instructions: int
    summary: int
    messages: int
    tools: int
    recall: int
    reply: int


class Transcript(Struct):
    title: str | None
    lines: list[EntryView]
    more: bool
    digest: Digest | None
    trimmed_through: int
    spending: Spending


class Explanation(Struct):
    """A hit's `score` is the one it had then. Its `why` comes from searching again, and is empty if that misses it."""

    question: EntryView | None
    hits: list[Hit]
    block: str
    gone: int  # quotes whose source is erased, superseded, expired or another user's
    earlier: list[Hit]  # recalled into the turns before it, since the summary before it


def preview(user: User, info: ConversationInfo) -> Preview:
    records = islice(_log(user.conversation(info.id)).records(first=4), 4)
    opening = next((record.read().described() for record in records if record.live), "")
    return Preview(info.id, info.title, info.updated_at, opening[:_PREVIEW_CHARACTERS])


def transcript(conversation: Conversation, limit: int, before: int | None) -> Transcript:
    log = _log(conversation)
    view, digest = digests.newest(log)
    through = view.head.last if before is None else min(view.head.last, max(before - 1, 0))
    kept = (record for record in log.records(through=through, reverse=True) if not record.erased)
    records = list(islice(kept, limit + 1))
    quoted = {record.seq: _recalled(record) for record in records}
    for seq in {record.user_seq for record in records} - quoted.keys():
        quoted[seq] = _recalled(asked) if (asked := log.record(seq)) else 0
    lines = [_line(log, record, quoted[record.user_seq]) for record in reversed(records[:limit])]
    return Transcript(view.head.title, lines, len(records) > limit, digest, view.head.trim, _spending(conversation))


def explain(conversation: Conversation, seq: int) -> Explanation | None:
    log = _log(conversation)
    log.view()  # refuses another caller's conversation
    entry = log.record(seq)
    if entry is None or entry.erased:
        return None
    asked = log.record(entry.user_seq)
    if asked is None or asked.erased:
        return Explanation(None, [], "", 0, [])
    before = log.records(digests.widest(log, asked.parent), asked.parent, reverse=True)
    records = [asked, *(record for record in islice(before, _EARLIER_ENTRIES) if record.live)]
    riders = rider.resolve(log.shelf, (), {record.seq: record.rider for record in records})
    own = riders.pop(asked.seq, NO_RIDER)
    matches = [match for match in own.matches if match.section not in NOT_SAID]
    return Explanation(
        _line(log, asked, _recalled(asked)),
        sorted(map(block.hit, _with_reasons(conversation, asked, matches)), key=lambda hit: -hit.score),
        own.text(),
        _recalled(asked) - len(matches),
        [block.hit(match) for earlier in riders.values() for match in earlier.matches if match.section not in NOT_SAID],
    )


def _with_reasons(conversation: Conversation, asked: Record, matches: Sequence[Match]) -> list[Match]:
    """A reason names words of its source, so it is not stored: it would outlive that source's erasure."""
    log, recaller = _log(conversation), binding_of(conversation).engine.recaller
    reasons = {}
    if matches and recaller:
        itself = {ids.entry_id(log.key, asked.seq)}
        query = Query(
            text=asked.read().content.text, now=asked.at, until=asked.at, exclude=itself, speaker=asked.speaker
        )
        reasons = {match.source.id: match.why for match in recaller.search(log.shelf, query, _SEARCH_DEPTH)}
    return [replace(match, why=_why(match, reasons.get(match.source.id, ""))) for match in matches]


def _why(match: Match, searched: str) -> str:
    if match.source.pinned:
        return "pinned"
    return searched if match.section == "recalled" else "; ".join(filter(None, ["in the briefing", searched]))


def _line(log: Log, record: Record, recalled: int) -> EntryView:
    reading = record.read()
    return EntryView(
        record.entry(log.key).id,
        record.seq,
        reading.role,
        _shortened(reading.described()),
        [replace(call, arguments=_shortened(call.arguments)) for call in reading.calls],
        moment(record.at),
        record.speaker,
        record.interrupted,
        record.aside,
        record.side,
        bool(record.resent and record.resent.omits),
        recalled,
    )


def _recalled(record: Record) -> int:
    return sum(quote.section not in NOT_SAID for quote in record.quotes)


def _log(conversation: Conversation) -> Log:
    return binding_of(conversation).scope.log


def _shortened(text: str) -> str:
    left = len(text) - _SHOWN_CHARACTERS
    return text if left <= 0 else f"{text[:_SHOWN_CHARACTERS]}\n[{left:,} more characters]"


def _spending(conversation: Conversation) -> Spending:
    """The last turn's own limit and instructions are used where it left them: it may have run in another program."""
    scope, services = binding_of(conversation).scope, binding_of(conversation).engine.services
    usage = scope.log.view().head.usage
    budget = Budget(scope.context_tokens, None, 0, 1.0)
    if usage and usage.limit:
        budget = Budget(usage.limit, usage.reply_cap, usage.fixed, scale_of(usage, usage.model))
    tail = services.load(scope, budget.limit).tail
    wire = FORMATS[tail.steps[-1].lines[0].record.format if tail.steps else "chat"]
    style = Style(wire, budget.result_tokens, False, "")
    prompt = Prompt(style, summary_text(tail.digest, budget), tail.start, tail.opening, tail.steps)
    summary = tokens.estimate(prompt.summary)
    recall = prompt.sum.briefed + prompt.sum.recalled
    tools = sum(step.render(style).tokens for step in prompt.shown if any(line.reading.calls for line in step.lines))
    parts = budget.fixed, summary, max(prompt.size() - summary - recall - tools, 0), tools, recall
    instructions, summary, messages, tools, recall = (round(part * budget.scale) for part in parts)
    model = usage.model if usage else None
    return Spending(budget.limit, model, instructions, summary, messages, tools, recall, budget.reply)
