"""Lists shelves a page at a time, so that no connection or snapshot is held while the caller iterates."""

from collections.abc import Callable, Iterator

PAGE_SIZE = 1000


def all_shelves(prefix: str, first_page: Callable[[str, str], list[tuple[str, bytes]]]) -> Iterator[tuple[str, bytes]]:
    # Names are printable ASCII, so these two characters sort before and after any other.
    start, stop = prefix, prefix + "\x7f"
    while page := first_page(start, stop):
        yield from page
        start = page[-1][0] + "\x01"
