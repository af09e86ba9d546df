"""Makes one step of a conversation valid in a prompt, the same way each time.

A step is one message, or one reply of several items, with the tool results that directly follow it. Messages that
the provider would accept go back as they are. The rest are written anew from what they say, which is also how a
step crosses into another format.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from backstory import tokens
from backstory.formats.base import Format, portable_id
from backstory.formats.reading import LOCAL_ID, Call, Content, Reading, Result, content_of
from backstory.records import Json

NO_RESULT = Content("[No result was recorded for this call.]")


class Said(Struct, frozen=True):
    """A message beside its reading. `message` is None when it cannot be sent as it is."""

    message: Json | None
    reading: Reading


def repair(wire: Format, step: Sequence[Said], *, seq: int, result_tokens: int, stateless: bool) -> list[Json]:
    """Return the messages of the step that begins at `seq`, with its results clipped to `result_tokens` in all."""
    leaders = [said for said in step if said.reading.role != "tool"]
    answers = _clipped([said for said in step if said.reading.role == "tool"], result_tokens)
    calls = [call for said in leaders for call in said.reading.calls]
    if not calls and not answers:
        return _lead(wire, leaders, seq, native=True, stateless=stateless)

    intact = {result.id for said in answers if said.message for result in said.reading.results}
    native = all(said.message for said in leaders) and all(call.plain or call.id in intact for call in calls)
    waiting = list(calls)

    def written(call: Call, content: Content) -> Json:
        return wire.write_result(Result(call.id if native else portable_id(call.id, seq), content, call.name))

    results: list[Json] = []
    remarks: list[Content] = []
    for said in answers:
        paired = []
        for result in said.reading.results:
            if call := _answered(waiting, result):
                waiting.remove(call)
                paired.append((call, result.content))
            else:
                remarks.append(Content(f"[Result of the earlier tool call {result.id}]\n{result.content.described()}"))
        if native and said.message and len(paired) == len(said.reading.results):
            results += wire.replay([said.message], stateless=stateless)
        else:
            results += [written(call, content) for call, content in paired]
            remarks.append(said.reading.content)
    results += [written(call, NO_RESULT) for call in waiting]
    results += [message for remark in remarks for message in wire.write(Reading("user", remark))]
    return _lead(wire, leaders, seq, native=native, stateless=stateless) + wire.join_results(results)


def clip(text: str, most_tokens: int) -> str:
    """Return the text, or its start and end around a notice if it is over the size."""
    size = tokens.estimate(text)
    if size <= most_tokens:
        return text
    kept = len(text) * max(most_tokens - 20, 0) // size
    head, tail = text[: kept * 3 // 4], text[len(text) - kept // 4 :]
    return f"{head}\n[... clipped: {len(text) - len(head) - len(tail)} characters left out ...]\n{tail}"


def _answered(waiting: list[Call], result: Result) -> Call | None:
    """Where either has no id of its own, a result answers the first open call to its function."""
    named = (c for c in waiting if c.name == result.name and LOCAL_ID in (c.id[:1], result.id[:1]))
    return next(named, None) or next((call for call in waiting if call.id == result.id), None)


def _lead(wire: Format, leaders: list[Said], seq: int, *, native: bool, stateless: bool) -> list[Json]:
    messages = [said.message for said in leaders if said.message]
    if native and len(messages) == len(leaders):
        return wire.replay(messages, stateless=stateless)
    readings = [said.reading for said in leaders]
    calls = tuple(replace(call, id=portable_id(call.id, seq)) for reading in readings for call in reading.calls)
    return wire.write(Reading(readings[0].role, content_of(readings), calls))


def _clipped(answers: list[Said], room: int) -> list[Said]:
    sizes = sorted(result.content.estimate() for said in answers for result in said.reading.results)
    # Small results stay whole, and the large ones share what is left.
    for i, size in enumerate(sizes):
        share = room // (len(sizes) - i)
        if size > share:
            return [_clipped_answer(said, share) for said in answers]
        room -= size
    return answers


def _clipped_answer(said: Said, share: int) -> Said:
    results = tuple(
        replace(result, content=Content(clip(result.content.described(), share)))
        if result.content.estimate() > share
        else result
        for result in said.reading.results
    )
    return said if results == said.reading.results else Said(None, replace(said.reading, results=results))
