"""Finds a model's files in a folder, in the hub's cache, or on the hub."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backstory.runtime.forks import no_fork


class Folder(NamedTuple):
    root: Path

    def path(self, name: str, download: bool) -> str | None:
        return str(self.root / name) if (self.root / name).is_file() else None


class Repository(NamedTuple):
    name: str
    revision: str

    def path(self, name: str, download: bool) -> str | None:
        """Return where the file is on disk, or None if it is missing. Only `download` allows the network."""
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        if not download:
            return Folder(self._snapshot()).path(name, download)
        with no_fork:
            from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
            from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, LocalEntryNotFoundError

        with suppress(HfHubHTTPError):  # with no network this raises at once, where a download retries for 23 s
            get_hf_file_metadata(hf_hub_url(self.name, name, revision=self.revision))
        try:
            return hf_hub_download(self.name, name, revision=self.revision)
        except LocalEntryNotFoundError:  # the hub was not reached, so the file may well be there
            raise
        except EntryNotFoundError:
            return None

    def _snapshot(self) -> Path:
        """Return the folder in the hub's cache. Importing the hub's own look-up takes a third of a deadline."""
        with no_fork:
            from huggingface_hub.constants import HF_HUB_CACHE

        folder = Path(HF_HUB_CACHE, f"models--{self.name.replace('/', '--')}")
        branch = folder / "refs" / self.revision
        return folder / "snapshots" / (branch.read_text().strip() if branch.is_file() else self.revision)
