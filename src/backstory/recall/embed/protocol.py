"""What an embedder must offer."""

from collections.abc import Iterable, Sequence
from typing import Protocol, runtime_checkable


@runtime_checkable
class Embedder(Protocol):
    """Anything that maps texts to vectors which are close, by cosine, when the texts are related.

    If it has a `query_prefix` or a `text_prefix`, that is put before each query or each stored text.
    """

    @property
    def name(self) -> str:
        """Names the model. Vectors stored under another name are never used, and are made again."""

    def embed(self, texts: Sequence[str]) -> Iterable[Iterable[float]]:
        """Return one vector for each text, in order. It is called from several threads."""
