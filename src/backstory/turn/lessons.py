"""What a conversation learns from the prompts that its provider took, and the terms that this sets for the next."""

import math
import time
from dataclasses import dataclass

from msgspec.structs import replace

from backstory.compaction.windows import TRUSTED_SECONDS, Window
from backstory.formats.plainer import Plainness
from backstory.formats.reading import fingerprint
from backstory.ledger.rows import Lessons, Usage
from backstory.turn.prompt.budget import LEAST_WINDOW, ratio_of
from backstory.turn.prompt.sums import Sum
from backstory.turn.request import Request

_MOST_SCALE, _UNCONFIRMED_SCALE = 4.0, 1.5


@dataclass(frozen=True, slots=True)
class Terms:
    """What one try at a prompt keeps to."""

    limit: int
    most: float = math.inf
    plainness: Plainness = Plainness.AS_STORED
    unmarked: bool = False
    least_scale: float = 0
    unsigned: bool = False  # it has no signed thinking at all
    fills: bool = False  # a cut keeps all that fits, so that success shows that this much does


def lessons_for(request: Request, stored: Lessons | None) -> Lessons:
    model = fingerprint(request.origin.endpoint, request.model, length=12)
    if stored is None or stored.model != model:
        return Lessons(model)
    return replace(stored, limit=0, most=0, until=0) if 0 < stored.until <= time.time() else stored


def terms_of(lessons: Lessons, window: Window, ceiling: int) -> Terms:
    limit = min(window.limit(ceiling), lessons.limit or ceiling)
    return Terms(limit, lessons.most or math.inf, Plainness(lessons.plainness), lessons.unmarked)


def limited(lessons: Lessons, *, limit: int = 0, most: int = 0) -> Lessons:
    until = time.time() + TRUSTED_SECONDS
    return replace(lessons, limit=limit or lessons.limit, most=most or lessons.most, until=until)


def observe(lessons: Lessons, earlier: Usage | None, usage: Usage, prompt: Sum) -> tuple[Lessons, Usage | None]:
    """Learn from a report of a prompt's size. Return the report too, if the scale may be taken from it."""
    earlier = earlier if earlier and earlier.model == usage.model else None
    if ratio_of(usage) > _MOST_SCALE:  # no tokenizer is so greedy: the provider added something of its own
        return lessons, None
    largest, short = max(lessons.reported, usage.reported), usage.reported < prompt.at_least
    stalled = (
        earlier and not prompt.opaque and usage.reported <= earlier.reported and usage.estimated > earlier.estimated
    )
    is_behind = stalled and earlier and usage.estimated > max(earlier.estimated * 1.15, usage.reported)
    lessons = replace(lessons, reported=largest)
    # A server that cuts silently still fills most of its window, so a much smaller figure is something else.
    if (short or is_behind) and usage.reported >= max(LEAST_WINDOW, largest // 2):
        return limited(lessons, limit=largest), None
    # One large figure may hold a search that the answer does not own up to, so it takes a second to count in full.
    most_scale = max(ratio_of(earlier) * 1.1, _UNCONFIRMED_SCALE) if earlier else _UNCONFIRMED_SCALE
    was_inflated = earlier and ratio_of(earlier) > earlier.most_scale
    return lessons, None if short or (stalled and not was_inflated) else replace(usage, most_scale=most_scale)
