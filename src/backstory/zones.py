"""Time zones by name. The empty name stands for the machine's own zone."""

from datetime import UTC, date, datetime, timedelta
from typing import Any

from backstory.errors import InvalidInput

MACHINE = ""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")  # strftime's follow the locale


def check(name: Any) -> str:
    from zoneinfo import ZoneInfo

    try:
        ZoneInfo(name)
    except (LookupError, ValueError, TypeError, OSError):
        raise InvalidInput(f"The timezone must be an IANA name such as 'Europe/Lisbon', not {name!r:.80}.") from None
    return str(name)


def local(seconds: float, zone: str) -> datetime:
    moment = _EPOCH + timedelta(seconds=seconds)
    if zone == MACHINE:
        return moment.astimezone()
    from zoneinfo import ZoneInfo

    return moment if zone == "UTC" else moment.astimezone(ZoneInfo(zone))


def offset(seconds: float, zone: str) -> float:
    """Return the seconds by which the zone is ahead of UTC at that time."""
    return (local(seconds, zone).utcoffset() or timedelta()).total_seconds()


def spelled(day: date) -> str:
    return f"{_WEEKDAYS[day.weekday()]} {day.isoformat()}"
