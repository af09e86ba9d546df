"""Token counts without a tokenizer: a cautious estimate, and a floor that no real tokenizer goes under."""

import string
from operator import mul

CHARACTERS = 3  # in a token, where a rough figure will do


def _classes() -> bytes:
    table = bytearray(b"." * 256)
    for kind, members in (("a", string.ascii_letters), ("0", string.digits), (" ", " \t\r"), ("\n", "\n")):
        for member in members:
            table[ord(member)] = ord(kind)
    # In UTF-8 the first byte of a character tells its length, and that roughly tells its script.
    table[0x80:] = b"-" * 0x40 + b"2" * 0x20 + b"3" * 0x10 + b"4" * 0x10
    return bytes(table)


_CLASSES = _classes()
_COSTS = (
    (b"a", 0.2),
    (b" a", 0.15),
    (b"0", 0.45),
    (b"a0", 1.0),  # hashes, ids and base64 break at each change between letters and digits
    (b"0a", 1.0),
    (b" 0", 1.0),
    (b".", 0.7),
    (b"\n", 0.7),
    (b"    ", 0.3),
    (b"2", 0.45),  # accented Latin, Cyrillic, Greek, Arabic, Hebrew
    (b"3", 1.05),  # CJK, Thai, Indic
    (b"4", 2.2),  # emoji
)
_KINDS, _PRICES = zip(*_COSTS, strict=True)


def estimate(text: str) -> int:
    """Return about how many tokens the text takes."""
    kinds = text.encode(errors="replace").translate(_CLASSES)
    return int(sum(map(mul, map(kinds.count, _KINDS), _PRICES)) + 0.999)


def at_least(text: str) -> int:
    """Return a count that the text's tokens will not be under: its words, or a share of its CJK characters."""
    kinds = text.encode(errors="replace").translate(_CLASSES)
    return min(kinds.count(b" a"), len(kinds) // 5) + kinds.count(b"3") // 5
