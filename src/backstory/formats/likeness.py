"""How alike two messages are: the same, one a reworked copy of the other, or one an edit of the other."""

import json
import re
from typing import Any

from backstory.formats.reading import Reading, without_thinking
from backstory.records import Json

_FENCE = re.compile(r"\A```\w*|```\Z")
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\w+")  # a character of Chinese or Japanese counts as one
_TEXT_PARTS = ("text", "input_text", "output_text")
_NOTHING: tuple[Any, ...] = (None, "", [], {})


def is_same(one: Json, other: Json) -> bool:
    """Tell whether they differ at most in empty fields, cache breakpoints and the spelling of plain text."""
    return one == other or bool(_plain(one) == _plain(other))


def is_reworked(one: Reading, other: Reading) -> bool:
    """Tell whether one has all of the other's words, as after stripped thinking, a footer or JSON dumped anew."""
    if (one.role, one.silent, _call_ids(one)) != (other.role, other.silent, _call_ids(other)):
        return False
    shorter, longer = sorted(map(words_in, (one, other)), key=len)
    return shorter in longer and bool(shorter.strip() or _call_ids(one) or shorter == longer)


def is_within(original: Reading, versions: list[Reading]) -> bool:
    """Tell whether the versions, between them, leave out nothing that the original says or shows."""
    images = {image for version in versions for content in version.contents for image in content.images}
    files = sum(content.files for version in versions for content in version.contents)
    words = words_in(original)
    return (
        (not words.strip() or any(words in words_in(version) for version in versions))
        and all(images.issuperset(content.images) for content in original.contents)
        and sum(content.files for content in original.contents) <= files
    )


def resemblance(one: Reading, other: Reading) -> float:
    """Return from 0 to 1 how many of their words they share."""
    ours, theirs = set(words_in(one).split()), set(words_in(other).split())
    return 2 * len(ours & theirs) / (len(ours) + len(theirs) or 1)


def _call_ids(reading: Reading) -> list[str]:
    return [call.id for call in reading.calls] + [result.id for result in reading.results]


def words_in(reading: Reading) -> str:
    """Return the words in lower case, with a space on both sides of each."""
    texts = [without_thinking(content.text) for content in reading.contents]
    texts += [call.arguments for call in reading.calls]
    return f" {' '.join(word for text in texts for word in _WORD.findall(_in_order(text).casefold()))} "


def _in_order(text: str) -> str:
    """Return JSON in one spelling, and any other text as it is."""
    try:
        return json.dumps(json.loads(_FENCE.sub("", text.strip())), ensure_ascii=False, sort_keys=True)
    except (ValueError, RecursionError):
        return text


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if not isinstance(value, dict):
        return value
    kept = {
        key: _plain(item)
        for key, item in value.items()
        if item not in _NOTHING and key != "cache_control" and (key, item) != ("type", "message")
    }
    match kept.get("content"):
        case [{"type": kind, "text": text} as part] if kind in _TEXT_PARTS and len(part) == 2:
            kept["content"] = text
    return kept
