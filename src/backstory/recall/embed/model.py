"""The embedder that a `Memory` was given, whichever way it was named, and whether it can be used yet."""

import math
import os
import threading
import time
from typing import TYPE_CHECKING, Any

from backstory.errors import InvalidInput
from backstory.recall.embed.encoder import DEFAULT, Encoder
from backstory.recall.embed.multilingual import UNREAD, Multilingual
from backstory.recall.embed.protocol import Embedder
from backstory.recall.embed.remote import OpenAIEmbedder
from backstory.runtime.cached import cached_property

if TYPE_CHECKING:
    from backstory.recall.embed.meaning import Meaning

_RETRY_SECONDS = 300


class Model:
    """One embedder. If it runs in this process, it is loaded in the background when it is first `claim`ed."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder, self.name = embedder, embedder.name + getattr(embedder, "text_prefix", "")
        self._local = embedder if isinstance(embedder, Encoder | Multilingual) else None
        is_built_in = isinstance(embedder, Multilingual) or (isinstance(embedder, Encoder) and embedder.is_default)
        self.built_in = self._local if is_built_in else None  # the networks that find facts are fitted to these two
        self.is_local, self.ready, self.wanted = bool(self._local), not self._local, False
        self.looked_locally = threading.Event()  # it is loaded, or is not on this machine
        self._next_try, self._lock = 0.0, threading.Lock()
        if self.ready:
            self.looked_locally.set()

    @cached_property
    def meaning(self) -> "Meaning":
        """The embedder as recall uses it."""
        from backstory.recall.embed.meaning import Meaning

        return Meaning(self._embedder, is_built_in=bool(self.built_in))

    def claim(self) -> bool:
        """Tell whether the caller is to load it now."""
        with self._lock:
            if is_due := not self.ready and time.monotonic() >= self._next_try:
                self._next_try, self.wanted = math.inf, True
        return is_due

    def load(self, download: bool) -> bool:
        """Without `download` no network is used, and False means that its files are missing."""
        if self._local and not self.ready:
            self.ready = self._local.load(download)
        return self.ready

    def try_again_later(self) -> None:
        self._next_try = time.monotonic() + _RETRY_SECONDS


class Models:
    """By default there are two: one for English, and a second for all other languages."""

    def __init__(self, setting: Any) -> None:
        embedder = _resolve(setting)
        self.first = None if embedder is None else Model(embedder)
        self.second = Model(Multilingual()) if setting == "default" else None
        self.all = [model for model in (self.first, self.second) if model]

    def of(self, language: str) -> Model | None:
        """Return the model for text in this language, if any can read it."""
        if language == "en" or not (self.first and self.first.built_in):
            return self.first
        return None if language in UNREAD else self.second


def _resolve(embedder: Any) -> Embedder | None:
    if embedder is None or (isinstance(embedder, Embedder) and isinstance(embedder.name, str)):
        return embedder
    if isinstance(embedder, str | os.PathLike):
        return Encoder(DEFAULT if embedder == "default" else embedder)
    if hasattr(embedder, "embeddings"):
        return OpenAIEmbedder(embedder)
    raise InvalidInput(
        "embedder must be 'default', a hub name, a folder, an OpenAI client, None, or an object with a `name` and an "
        f"`embed(texts)` method, not {type(embedder).__name__}"
    )
