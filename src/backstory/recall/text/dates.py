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

_MONTH = (
    "(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_AMOUNT = rf"(?P<count>\d{{1,3}}|{'|'.join(_COUNTS)})(?: of)? (?P<unit>{'|'.join(_UNITS)})s?"
_HINT = re.compile(
    rf"\d[-./ ,]|\d\d|\d[snrt]|day|night|morning|evening|tomorrow|week|month|year|{'|'.join([*_MONTHS, *_SEASONS])}"
)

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
    year = int(parts["year"] or today.year - ((month, day) > (today.month, today.day)))
    return (date(year, month, day),) * 2 if "day" in parts else _months(year, month)


def _amount(found: re.Match[str]) -> int:
    return (_COUNTS.get(found["count"]) or int(found["count"])) * _UNITS[found["unit"]]


def _ago(found: re.Match[str], today: date) -> Days:
    slack = _UNITS[found["unit"]] // 2 + (found["count"] in ("couple", "few", "several")) * _UNITS[found["unit"]]
    return _around(today, -_amount(found) - slack, -_amount(found) + slack)


def _weekday(found: re.Match[str], today: date) -> Days:
    back = (today.weekday() - _WEEKDAYS.index(found["name"])) % 7
    shift = 7 - back if found["which"] == "next" else -(back or 7)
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
    (re.compile(rf"\b(?:{pattern})\b"), read)
    for pattern, read in (
        (rf"{_YEAR}[-/](?P<month>\d\d?)[-/]{_DAY}", _calendar),
        (rf"{_DAY}[./-](?P<month>\d\d?)[./-]{_YEAR}", _calendar),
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
