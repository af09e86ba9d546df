"""The embedder that a `Memory` was given, whichever way it was named, and whether it can be used yet."""

import os
from typing import TYPE_CHECKING, Any

from backstory.errors import InvalidInput
from backstory.recall.embed.encoder import DEFAULT, Encoder
from backstory.recall.embedders import Embedder, OpenAIEmbedder
from backstory.runtime.cached import cached_property

if TYPE_CHECKING:
    from backstory.recall.embed.meaning import Meaning


class Model:
    def __init__(self, setting: Any) -> None:
        self._embedder = _resolve(setting)
        self.name = None if self._embedder is None else self._embedder.name
        self.is_local = isinstance(self._embedder, Encoder)
        encoder = self._embedder if isinstance(self._embedder, Encoder) else None
        self.default_encoder = encoder if encoder and encoder.is_default else None
        self.ready = not self.is_local

    @cached_property
    def meaning(self) -> "Meaning | None":
        """The embedder as recall uses it, if there is one."""
        from backstory.recall.embed.meaning import Meaning

        return None if self._embedder is None else Meaning(self._embedder)

    def load(self, download: bool) -> bool:
        """Load the encoder. Without `download` no network is used, and False means that its files are missing."""
        if isinstance(self._embedder, Encoder) and not self.ready:
            self.ready = self._embedder.load(download)
        return self.ready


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
