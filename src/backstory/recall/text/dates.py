"""Finds the stretch of time that a text speaks of: "in May", "last Tuesday", "two weeks ago"."""

import re
from collections.abc import Callable
from datetime import date, timedelta

from backstory import zones

DAY = 86400
_EPOCH = date(1970, 1, 1)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_COUNTS = {word: n for n, word in enumerate(_NUMBERS, 1)} | {"a": 1, "couple": 2, "few": 3, "several": 4}
_UNITS = {"day": 1, "week": 7, "month": 30, "year": 365}
_SEASONS = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9, "winter": 12}
_NEAR_DAYS = {"day before yesterday": -2, "yesterday": -1, "last night": -1, "tomorrow": 1}

# Except after a preposition of time, "may" before a word is the verb, unless that word can follow a date.
_MAY = (
    r"(?:(?<=in )|(?<=during )|(?=may(?! [a-z])|may (?:i|we|you|s?he|they|it|my|our|the|an?|and|or|but|in|on|at|to|for"
    r"|of|with|about|when|is|was|last|this|next)\b))may"
)
_MONTH = (
    f"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|{_MAY}|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_AMOUNT = rf"(?P<count>\d{{1,3}}|{'|'.join(_COUNTS)})(?: of)? (?P<unit>{'|'.join(_UNITS)})s?"
_HINT = re.compile(
    rf"\d[-./ ,月월]|\d\d|\d[snrt]|day|night|morning|evening|tomorrow|week|month|year|{'|'.join([*_MONTHS, *_SEASONS])}"
)

_VERB = re.compile(
    r"\b(?:(?P<future>will|\w+'ll|going to|gonna|next|due|plans?|planning|(?:booked|planned|scheduled|set)(?= for)"
    r"|(?:gets?|getting|be) \w+ed)"
    r"|(?P<past>last|was|were|did|had|went|got|took|made|saw|met|said|told|bought|came|left|ate|\w{2,}[^e\W]ed)"
    r"|(?P<present>is|are|am|\w+'m))\b"
)
_SENTENCE_END, _REACH = re.compile(r"[.!?]\s|\n"), 100

Days = tuple[date, date]  # the first and the last


def find(text: str, now: float, zone: str = "UTC") -> tuple[float, float, str] | None:
    """Return the start and end of the most exact time in a lower-case text, and the words that gave it."""
    if not _HINT.search(text):
        return None
    for pattern, read in _RULES:
        if found := pattern.search(text):
            try:
                first, last = read(found, zones.local(now, zone).date())
                start, end = (_midnight(day, zone) for day in (first, last + timedelta(1)))
            except (ValueError, OverflowError):  # shaped like a date, but not in the calendar
                continue
            return start, end, found[0]
    return None


def _midnight(day: date, zone: str) -> float:
    in_utc = (day - _EPOCH).days * DAY
    return in_utc - zones.offset(in_utc - zones.offset(in_utc, zone), zone)


def _months(year: int, month: int, count: int = 1) -> Days:
    first, after = (date(year + (m - 1) // 12, (m - 1) % 12 + 1, 1) for m in (month, month + count))
    return first, after - timedelta(1)


def _around(today: date, first: int, last: int) -> Days:
    return today + timedelta(first), today + timedelta(last)


def _calendar(found: re.Match[str], today: date) -> Days:
    parts = found.groupdict()
    month = int(parts["month"]) if parts["month"].isdigit() else _MONTHS.index(parts["month"][:3]) + 1
    day = int(parts.get("day") or 0)
    if month > 12 or (day <= 12 and "/" in found[0] and not found[0].startswith(parts["year"])):
        month, day = day, month  # 3/4/2024 and 3/14/2024 are written month first
    year = int(
        parts["year"] or today.year + _years_ahead(found, (month - today.month) * 31 + (day and day - today.day))
    )
    return (date(year, month, day),) * 2 if "day" in parts else _months(year, month)


def _years_ahead(found: re.Match[str], days_ahead: int) -> int:
    """A date with no year is the last one or the next, as its sentence's tense says, and otherwise the nearest."""
    match None if found[0].startswith("this ") else _tense(found):
        case "past":
            return -(days_ahead > 0)
        case "future":
            return int(days_ahead < 0)
    return round(-days_ahead / 372)


def _tense(found: re.Match[str]) -> str | None:
    """Go by the verb that is nearest before the date, or else by the first after it."""
    before = _SENTENCE_END.split(found.string[max(found.start() - _REACH, 0) : found.end()])[-1]
    after = _SENTENCE_END.split(found.string[found.end() : found.end() + _REACH])[0]
    verbs = [*_VERB.finditer(before)][-1:] or [*_VERB.finditer(after)][:1]
    return verbs[0].lastgroup if verbs else None


def _amount(found: re.Match[str]) -> int:
    return (_COUNTS.get(found["count"]) or int(found["count"])) * _UNITS[found["unit"]]


def _ago(found: re.Match[str], today: date) -> Days:
    slack = _UNITS[found["unit"]] // 2 + (found["count"] in ("couple", "few", "several")) * _UNITS[found["unit"]]
    return _around(today, -_amount(found) - slack, -_amount(found) + slack)


def _weekday(found: re.Match[str], today: date) -> Days:
    back = (today.weekday() - _WEEKDAYS.index(found["name"])) % 7
    is_ahead = found["which"] == "next" or (found["which"] == "on" and _tense(found) in ("future", "present"))
    shift = 7 - back if is_ahead else -(back or 7)
    return _around(today, shift, shift)


def _period(found: re.Match[str], today: date) -> Days:
    step = {"this": 0, "next": 1}.get(found["which"], -1)
    if found["unit"] == "year":
        return _months(today.year + step, 1, 12)
    if found["unit"] == "month":
        return _months(today.year, today.month + step)
    monday = 7 * step - today.weekday()
    return _around(today, monday + 5 * (found["unit"] == "weekend"), monday + 6)


def _season(found: re.Match[str], today: date) -> Days:
    month = _SEASONS[found["name"]]
    begun = today.month >= month + 3 * (found["which"] == "last")
    return _months(int(found["year"] or today.year - (not begun)), month, 3)


def _near(found: re.Match[str], today: date) -> Days:
    shift = _NEAR_DAYS.get(found[0], 0)
    return _around(today, shift, shift)


_RULES: list[tuple[re.Pattern[str], Callable[[re.Match[str], date], Days]]] = [
    (re.compile(rf"(?<![a-z\d_])(?:{pattern})(?![a-z\d_])"), read)
    for pattern, read in (
        (rf"{_YEAR}[-/](?P<month>\d\d?)[-/]{_DAY}", _calendar),
        (rf"{_DAY}[./-](?P<month>\d\d?)[./-]{_YEAR}", _calendar),
        (rf"(?:{_YEAR}[年년] ?)?(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)[日号일]", _calendar),
        (rf"{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?", _calendar),
        (rf"{_MONTH}\.? {_DAY}(?:,? ?{_YEAR})?", _calendar),
        (rf"{_MONTH},? (?:of )?{_YEAR}", _calendar),
        (rf"{_AMOUNT} (?:ago|back)", _ago),
        ("|".join([*_NEAR_DAYS, "today|tonight|this (?:morning|afternoon|evening)"]), _near),
        (rf"(?P<which>last|past|next|on) (?P<name>{'|'.join(_WEEKDAYS)})", _weekday),
        (rf"(?:last|past) {_AMOUNT}", lambda found, today: _around(today, -_amount(found), 0)),
        (r"past (?P<unit>week|month|year)", lambda found, today: _around(today, -_UNITS[found["unit"]], 0)),
        (r"(?P<which>last|past|this|next) (?P<unit>weekend|week|month|year)", _period),
        (rf"(?:in|during|last|this|of|early|late|mid|from) {_MONTH}(?: {_YEAR})?", _calendar),
        (rf"(?P<which>last|in|during)(?: the)? (?P<name>{'|'.join(_SEASONS)})(?: (?:of )?{_YEAR})?", _season),
        (rf"(?:in|during|of) {_YEAR}", lambda found, _: _months(int(found["year"]), 1, 12)),
    )
]
