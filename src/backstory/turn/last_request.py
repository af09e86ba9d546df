"""What this process knows from a conversation's last request, so that a resend costs only what is new in it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from backstory.records import Json
from backstory.runtime.lru import Lru
from backstory.turn.incoming import Incoming
from backstory.turn.rider import Rider

_CACHE_BYTES = 128 * 2**20


class Ridden(NamedTuple):
    rider: Rider
    message: Json  # with the rider on it


class LastRequest(NamedTuple):
    """All but `incoming` holds only while the store is in the `state` that it was worked out in."""

    incoming: Incoming
    state: tuple[float, ...] = ()
    seqs: Sequence[int] = ()  # in a named conversation, the entry for each of the first positions
    ridden: Mapping[int, Ridden] = {}  # in a thread, by position
    replied: int = 0  # there, the position before which those are complete


class LastRequests:
    def __init__(self) -> None:
        self._cache: Lru[str, LastRequest] = Lru(_CACHE_BYTES)
        self.get = self._cache.get

    def keep(self, key: str, last: LastRequest) -> None:
        self._cache.put(key, last, last.incoming.nbytes + 4000 * len(last.ridden))
