"""What an import must not bring back.

Erasing a whole user leaves a clean slate, after which any import is a deliberate start. Every narrower erasure since
then stays done, unless the caller asks to restore it.
"""

from backstory.errors import Conflict
from backstory.ledger import ids
from backstory.ledger.rows import Erasure
from backstory.ledger.shelf import Shelf


class Erasures:
    def __init__(self, shelf: Shelf, restoring: bool) -> None:
        self._shelf, self._restoring = shelf, restoring
        self._epoch = shelf.read().epoch
        self._ids: set[str] = set()
        self._logs: set[str] = set()
        self._slate = 0  # the version that last erased everything
        for erasure, version in shelf.dated_erasures():
            self._slate = version if erasure.everything else self._slate
            if not restoring:
                self._note(erasure)

    def catch_up(self, epoch: int) -> None:
        """Take in the erasures made since the import began. These hold even when it is restoring."""
        if epoch != self._epoch:
            for erasure in self._shelf.erasures(self._epoch):
                if erasure.everything or erasure.speaker:
                    raise Conflict("The user or a speaker was erased during the import, so it has stopped.")
                self._note(erasure)
                self._restoring = False
            self._epoch = epoch

    def bars_note(self, note_id: str) -> bool:
        return note_id in self._ids

    def bars_log(self, log_key: str) -> bool:
        return log_key in self._logs

    def bars_trace(self, version: int) -> bool:
        """Tell whether the trace that an erasure left at this version still counts."""
        return not self._restoring and version > self._slate

    @property
    def bars_entries(self) -> bool:
        return not self._restoring

    def _note(self, erasure: Erasure) -> None:
        self._ids.update(filter(ids.is_note_id, erasure.ids))
        self._logs |= erasure.logs
