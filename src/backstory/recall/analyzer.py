"""Holds the language and the embedder, and derives from each source the blob that makes indexing it quick."""

import hashlib
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from backstory.errors import InvalidInput
from backstory.recall import analysis
from backstory.recall.embedders import Embedder, OpenAIEmbedder
from backstory.recall.encoder import DEFAULT, Encoder
from backstory.recall.language import check_language, primary
from backstory.recall.source import Source
from backstory.recall.words import Words
from backstory.runtime.cached import cached_property

if TYPE_CHECKING:
    from backstory.recall.meaning import Meaning


class Analyzer:
    """Shared by every index of a `Memory`. Thread-safe, and without locks, which a fork could leave held."""

    def __init__(self, language: str = "en", embedder: Any = "default") -> None:
        check_language(language)
        self.language = primary(language)
        self.embedder = _resolve(embedder)
        self.is_local = isinstance(self.embedder, Encoder)
        self.ready = not self.is_local
        identity = repr((analysis.LAYOUT, self.language, self.embedder.name if self.embedder is not None else None))
        self.signature = hashlib.sha256(identity.encode()).hexdigest()[:12]

    @cached_property
    def words(self) -> Words:
        """The terms of the language."""
        return Words(self.language)

    @cached_property
    def meaning(self) -> "Meaning | None":
        """The embedder as recall uses it, if there is one."""
        from backstory.recall.meaning import Meaning

        return None if self.embedder is None else Meaning(self.embedder)

    def load(self, download: bool) -> bool:
        """Load the encoder. Without `download` no network is used, and False means that its files are missing."""
        if isinstance(self.embedder, Encoder) and not self.ready:
            self.ready = self.embedder.load(download)
        return self.ready

    def derive(self, sources: Sequence[Source]) -> list[bytes | None]:
        """Return each source's blob, or None where the embedder failed."""
        analyses = []
        for source in sources:
            analyses.append(analysis.analyze(source, self.words))
            time.sleep(0)  # hands over the GIL, or an event loop would wait out each thread's whole time slice
        if self.meaning is None:
            return [analysis.encode(each) for each in analyses]
        blobs: list[bytes | None] = []
        for each, packed in zip(analyses, self.meaning.pack(map(analysis.worth_embedding, sources)), strict=True):
            if packed:
                each.vectors, each.scales = packed
            blobs.append(packed and analysis.encode(each))
        return blobs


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
