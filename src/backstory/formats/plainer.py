"""Rewrites a prompt with only what every server takes: alternating roles, text, and well-formed calls and results."""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import groupby

from msgspec.structs import replace

from backstory.formats.base import Format
from backstory.formats.reading import Call, Content, Reading, Result, Role, content_of, fingerprint
from backstory.records import Json

FILLERS: dict[Role, Reading] = {
    "assistant": Reading("assistant", Content("[No reply was recorded.]")),
    "user": Reading("user", Content("[No message was recorded.]")),
}


class Plainness(IntEnum):
    AS_STORED = 0
    PLAIN = 1  # but the newest turn keeps its thinking and signatures, and the newest media stay
    PLAINEST = 2  # and earlier calls and their results become text


def alternating(wire: Format, messages: Sequence[Json]) -> list[Json]:
    """Put a short message wherever one side speaks twice, the assistant first, or the user straight after a result."""
    filled: list[Json] = []
    previous = None
    for message in messages:
        role = wire.role(message)
        if role == "user" and previous in ("user", "tool"):
            filled += wire.write(FILLERS["assistant"])
        elif role == "assistant" and (previous is None or (previous == role and wire.one_message_per_reply)):
            filled += wire.write(FILLERS["user"])
        filled.append(message)
        previous = previous if role == "system" else role
    return filled


def plainer(wire: Format, messages: Sequence[Json], plainness: Plainness) -> list[Json]:
    """The user's newest message stays as it is, since it is the caller's own."""
    readings = list(map(wire.read, messages))
    asked = max((i for i, reading in enumerate(readings) if reading.role == "user"), default=0)
    with_media = max((i for i, r in enumerate(readings) if r.role == "user" and _has_media(r)), default=None)
    is_plainest = plainness == Plainness.PLAINEST
    kept = with_media if not is_plainest and with_media is not None and with_media < asked else None
    earlier = [_said(messages[i], readings[i], keeps_media=i == kept) for i in range(asked)]
    plain = list(_written(wire, map(_as_text, earlier) if is_plainest else earlier, "earlier"))
    plain += [wire.unnamed(message) for message in messages[asked : asked + 1]]
    if is_plainest:
        later = (
            _said(message, reading)
            for message, reading in zip(messages[asked + 1 :], readings[asked + 1 :], strict=True)
        )
        plain += _written(wire, later, "later")
    else:
        plain += [wire.with_standard_fields(message, signed=True) for message in messages[asked + 1 :]]
    return alternating(wire, plain)


def _has_media(reading: Reading) -> bool:
    return bool(reading.content.images or reading.content.files)


def _said(message: Json, reading: Reading, *, keeps_media: bool = False) -> Reading:
    name = message.get("name") if reading.role == "user" else None
    content = reading.content if keeps_media else Content(reading.content.described())
    content = replace(content, text=f"{name}: {content.text}") if name else content
    results = tuple(replace(result, content=Content(result.content.described())) for result in reading.results)
    role = "user" if reading.role == "system" else reading.role
    return Reading(role, replace(content, text=content.text or reading.summary or ""), reading.calls, results)


def _as_text(reading: Reading) -> Reading:
    """A request with no tools may be refused for having calls."""
    calls = (f"[Called {call.described()}]" for call in reading.calls)
    results = (f"[Result: {result.content.text}]" for result in reading.results)
    text = "\n".join(filter(None, [*results, reading.content.text, *calls]))
    return Reading("user" if reading.role == "tool" else reading.role, Content(text))


def _written(wire: Format, readings: Iterable[Reading], part: str) -> Iterator[Json]:
    """Neighbours of one role are joined. Calls get new ids, of the nine letters and digits that Mistral wants."""
    ids: dict[str, str] = {}
    calls: list[Call] = []
    said = (reading for reading in readings if reading.content != Content() or reading.calls or reading.results)
    for number, (role, run) in enumerate(groupby(said, lambda reading: reading.role)):
        group = list(run)
        content = content_of(group)
        if role == "tool":
            results = (replace(r, id=ids.get(r.id) or _by_name(r, calls)) for each in group for r in each.results)
            yield from wire.join_results([*map(wire.write_result, results), *wire.write(Reading("user", content))])
            continue
        calls = [call for reading in group for call in reading.calls]
        ids = {call.id: fingerprint(part, str(number), call.id, length=10)[:9] for call in calls}
        calls = [replace(call, id=ids[call.id], arguments=call.arguments or "{}") for call in calls]
        yield from wire.write(Reading(role, content, tuple(calls)))


def _by_name(result: Result, calls: list[Call]) -> str:
    """Take the first call that is left to its function, and return that one's id."""
    at = next((i for i, call in enumerate(calls) if call.name == result.name), None)
    return result.id if at is None else calls.pop(at).id
