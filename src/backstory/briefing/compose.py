"""Picks what a briefing holds."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from backstory import tokens
from backstory.briefing import block, recent
from backstory.briefing.facts.topics import KINDS
from backstory.briefing.profile import Known, Profile
from backstory.ledger import ids, sources
from backstory.ledger.conversations import ends
from backstory.ledger.rows import Passage, Quote, Section, Stamp
from backstory.ledger.shelf import Shelf
from backstory.recall.values import Match, Shown

_CONVERSATIONS = 5
_RECENT_SHARE, _MOST_RECENT_SHARE = 0.27, 0.55  # of the briefing: kept for them, and theirs if the facts leave it
_DATE_TOKENS = tokens.estimate("\n2000-01-01 ") + 1
_FRAME_TOKENS = tokens.estimate(block.OPEN + block.today("2000-01-01") + block.CLOSE + "\n\n")
_HEADING_TOKENS = {heading: tokens.estimate("\n" + heading) for heading in (*block.HEADINGS.values(), block.RECENT)}
_LONGEST_TOKENS = 110
_MOST_SHARES = 1.5  # of briefing in one prompt, counting what was added later
_OTHER_SPEAKERS_WAIT = 3  # in a group, another speaker's facts rank so many times further down


class Occasion(NamedTuple):
    """The turn that a briefing is for."""

    share: int  # the tokens of a whole briefing
    room: int  # the tokens that this turn can spare
    zone: str
    speaker: str | None
    shown: Shown
    log_key: str = ""  # of its own conversation
    said: str = ""  # its newest messages, which may not have been read for facts yet


def leading(profile: Profile, speaker: str | None, share: int) -> list[Known]:
    """Return the facts that every briefing of this size has room for."""
    if (speaker, share) not in profile.leading:
        room = int(share * (1 - _RECENT_SHARE)) - _FRAME_TOKENS
        profile.leading[speaker, share] = _within(profile, _briefable(profile, speaker), room, Shown())
    return profile.leading[speaker, share]


def opening(
    shelf: Shelf, profile: Profile, occasion: Occasion, log_keys: Sequence[str], says_something: Callable[[str], bool]
) -> list[Match]:
    """Return a whole briefing's quotes. `log_keys` are those of the user's newest conversations."""
    shown, room = occasion.shown, min(occasion.share, occasion.room) - _FRAME_TOKENS
    facts = _within(profile, leading(profile, occasion.speaker, occasion.share), room, shown)
    others = [log_key for log_key in log_keys if log_key != occasion.log_key][:_CONVERSATIONS]
    # A thread that forked shows the entries of the one before it, which is then no other conversation.
    conversations = [
        e for e in (ends.read(shelf, others) if others else ()) if ids.entry_id(e.log_key, 1) not in shown.ids
    ]
    quotable = (ids.entry_id(each.log_key, record.seq) for each in conversations for record in each.records)
    unwanted = [*profile.dismissed, *(passage for id in quotable for passage, _ in profile.outdated.get(id, ()))]
    taken = shown.plus(passages=[*unwanted, *(passage for known in facts for passage in known.passages)])
    has_recaps = any(each.recap for each in conversations)
    unrecapped = {ids.log_key_of(id) for id in (*profile.outdated, *(p.id for p in unwanted))} if has_recaps else ()
    quoting = recent.Quoting(occasion.zone, taken, {passage.id for passage in unwanted}, unrecapped, says_something)
    for_recent = min(room - _cost(facts), int(occasion.share * _MOST_RECENT_SHARE)) - _HEADING_TOKENS[block.RECENT]
    excerpts = recent.quotes(conversations, for_recent, quoting)
    room -= tokens.estimate(block.render(excerpts, Stamp(occasion.zone)))
    facts = _within(profile, [*facts, *_briefable(profile, occasion.speaker)], room, shown.plus(excerpts))
    return _in_order(shelf, facts, occasion.said) + excerpts


def update(shelf: Shelf, profile: Profile, occasion: Occasion, spent: int) -> list[Match]:
    """Return the facts to add to a prompt that has `spent` tokens of briefing already."""
    shown = occasion.shown
    newer = lacking(_awaited(profile, shown), shown)
    new = lacking(leading(profile, occasion.speaker, occasion.share), shown)
    if spent > _MOST_SHARES * occasion.share:  # the rest wait for the next cut
        new = [known for known in new if known.kind in ("health", "diet")]
    facts = _within(profile, newer + new, min(occasion.share, occasion.room) - _FRAME_TOKENS, shown)
    return _in_order(shelf, facts, occasion.said) if facts else []


def lacking(facts: Iterable[Known], shown: Shown) -> list[Known]:
    return [known for known in facts if not shown.has_any(known.passages)]


def _awaited(profile: Profile, shown: Shown) -> Iterable[Known]:
    """Return the facts without which something in the prompt must not stand."""
    outdated = profile.outdated
    pairs = [pair for id in sorted(outdated.keys() & shown.ids) for pair in outdated[id]]
    pairs += [p for id in sorted(outdated.keys() & shown.passages.keys()) for p in outdated[id] if shown.has(p[0])]
    return {id(known): known for _, known in pairs}.values()


def _in_order(shelf: Shelf, facts: Sequence[Known], said: str) -> list[Match]:
    """Return the facts' quotes as a briefing has them: by kind, and then oldest first."""
    ordered = sorted(facts, key=lambda known: (KINDS.index(known.kind), known.topic, known.statement.at))
    reasons = {quote_of(k, _section(k)): f"a lasting fact: {k.kind}" for k in ordered}
    return [match for match in quoted(shelf, reasons) if match.source.text[match.start : match.end] not in said]


def quote_of(known: Known, section: Section, score: float | None = None) -> Quote:
    passage = known.statement.passage
    return Quote(
        passage.id, passage.start, passage.end, known.statement.sureness if score is None else score, "", section
    )


def quoted(shelf: Shelf, reasons: dict[Quote, str]) -> list[Match]:
    """Look the quotes' sources up, in one read, and say why each is there."""
    live = sources.resolve(shelf, (), reasons)
    return [replace(Match.of(quote, live[quote]), why=why) for quote, why in reasons.items() if quote in live]


def _briefable(profile: Profile, speaker: str | None) -> list[Known]:
    """Return the facts that a briefing may hold, in order. Pinned notes come with recall instead."""
    sure = [k for k in profile.known if k.is_sure and not k.statement.pinned and k.statement.tokens <= _LONGEST_TOKENS]
    if speaker is None:
        return sure
    waits = (1 if known.statement.speaker in (speaker, None) else _OTHER_SPEAKERS_WAIT for known in sure)
    ranks = [rank * wait for rank, wait in enumerate(waits, 1)]
    return [sure[i] for i in sorted(range(len(sure)), key=ranks.__getitem__)]


def _within(profile: Profile, facts: Iterable[Known], room: int, shown: Shown) -> list[Known]:
    """Return those that the prompt lacks and that fit. One that may be outdated fits only with its successors."""
    chosen: dict[Passage, Known] = {}
    spent, headings = 0, set[str]()
    for known in facts:
        if room - spent <= _DATE_TOKENS:
            break
        if not lacking([known], shown):
            continue
        together = [each for each in lacking(profile.with_newer(known), shown) if each.statement.passage not in chosen]
        needed = set(map(_heading, together)) - headings
        cost = sum(map(_line_tokens, together)) + sum(map(_HEADING_TOKENS.__getitem__, needed))
        if spent + cost <= room:
            chosen |= {each.statement.passage: each for each in together}
            spent, headings = spent + cost, headings | needed
    return list(chosen.values())


def _cost(facts: Sequence[Known]) -> int:
    return sum(map(_line_tokens, facts)) + sum(map(_HEADING_TOKENS.__getitem__, set(map(_heading, facts))))


def _heading(known: Known) -> str:
    return block.HEADINGS[_section(known)]


def _section(known: Known) -> Section:
    if known.is_doubted:
        return "earlier"
    return "request" if known.is_request else "learned" if known.statement.basis else "fact"


def _line_tokens(known: Known) -> int:
    said = known.statement
    label = "note" if ids.is_note_id(said.passage.id) else said.speaker and f"{said.speaker[:64]} (user)"
    return _DATE_TOKENS + said.tokens + (tokens.estimate(f"{label}: ") if label else 0)
