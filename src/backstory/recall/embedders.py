"""What turns text into vectors: the protocol for your own, an ONNX model, and an OpenAI-compatible service."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, runtime_checkable

from backstory.errors import InvalidInput
from backstory.recall.embed.encoder import Encoder

__all__ = ["Embedder", "Encoder", "OpenAIEmbedder"]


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


class OpenAIEmbedder:
    """Embeds through a synchronous OpenAI client, which may point at any compatible server."""

    def __init__(
        self,
        client: Any,
        model: str = "text-embedding-3-small",
        *,
        dimensions: int | None = None,
        query_prefix: str = "",
        text_prefix: str = "",
    ) -> None:
        if inspect.iscoroutinefunction(inspect.unwrap(client.embeddings.create)):
            raise InvalidInput("embedder needs a synchronous client, such as OpenAI(): it is called from threads")
        self.name = f"{model}/{dimensions}" if dimensions else model
        self._client, self.query_prefix, self.text_prefix = client, query_prefix, text_prefix
        self._options = {"model": model} | ({"dimensions": dimensions} if dimensions else {})

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """Return one vector for each text, in order."""
        response = self._client.embeddings.create(input=list(texts), encoding_format="float", **self._options)
        return [item.embedding for item in sorted(response.data, key=lambda item: item.index)]
