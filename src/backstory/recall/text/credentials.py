"""Masks keys, tokens and passwords in text that is about to be quoted."""

import re

MASK = "[masked]"
_MARGIN = 8192  # more than any credential's length, so one that crosses a passage's edge is still seen whole

_NAME = r"(?:pass(?:word|wd|phrase|code)|pwd|secret|token|(?:api|access|account|private|secret)[ _-]?key)"
_ODD = r"(?=\S{0,40}[\d!@#$%^&]\S|\S{5,40}\d)"
_NAME_HINTS = ("pass", "pwd", "secret", "token", "key")
# Each pattern runs only on text that holds one of its hints. Its first group is what gets masked.
_PATTERNS = [
    (hints, re.compile(pattern))
    for hints, pattern in (
        (("private key",), r"(?s)(-----BEGIN [A-Z ]{0,20}PRIVATE KEY.*?(?:-----END [A-Z ]{0,40}-----|\Z))"),
        (("sk-", "k_live_", "k_test_"), r"(?<![A-Za-z0-9])(sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{10,})"),
        (("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"), r"((?:gh[pousr]|github_pat)_\w{20,})"),
        (("hf_", "npm_", "gsk_", "whsec_"), r"(?<![A-Za-z0-9])((?:hf|npm|gsk|whsec)_[A-Za-z0-9]{24,})"),
        (("xox", "glpat-", "xai-", "pypi-age"), r"((?:xox[a-z]-|glpat-|xai-(?=\w{20})|pypi-AgE)[\w-]{10,})"),
        (("akia", "asia", "aiza", "ya29."), r"((?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|ya29\.[\w.-]{20,})"),
        (("eyj",), r"(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"),
        (("bearer ", "authorization"), r"(?i)(?:bearer|authorization: ?basic) ([\w.~+/=-]{16,})"),
        (("://",), r"://[^\s:/@]{0,200}:([^\s/]{1,200})@"),
        (_NAME_HINTS, rf"""(?i){_NAME}["']? ?(?:[:=]| is) ?["'`]([^"'`\n]{{4,200}})["'`]"""),
        (_NAME_HINTS, r"(?i)(?:pass(?:word|wd|phrase|code)|pwd) ?[:=] ?([^\s\"'`]{4,})"),
        # In prose only a value that is no plain word counts: "my password is too short" stays.
        (_NAME_HINTS, rf"(?i){_NAME}(?: for [\w .-]{{1,30}}?)?(?: ?[:=]| is:?) ?{_ODD}(\S{{5,}}[^\s.,;])"),
    )
]


def masked(text: str, start: int, end: int) -> str:
    """Return `text[start:end]` with every credential that touches it masked."""
    offset = max(0, start - _MARGIN)
    around = text[offset : end + _MARGIN]
    lowered = around.lower()
    bounds = sorted(
        found.span(1)
        for hints, pattern in _PATTERNS
        if any(map(lowered.__contains__, hints))
        for found in pattern.finditer(around)
    )
    pieces: list[str] = []
    position, stop = start - offset, end - offset
    for first, last in bounds:
        if last > position and first < stop:
            if first > position or not pieces:
                pieces += [around[position:first], MASK]
            position = last
    return "".join([*pieces, around[position:stop]])
