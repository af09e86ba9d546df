"""An OpenAI-compatible service as an embedder."""

import inspect
from collections.abc import Sequence
from typing import Any

from backstory.errors import InvalidInput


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
        # Gemini leaves an index of 0 out.
        return [item.embedding for item in sorted(response.data, key=lambda item: item.index or 0)]
