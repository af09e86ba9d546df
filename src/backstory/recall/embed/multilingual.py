"""The encoder for every language but English. Its vectors are mapped to where the default encoder would put the same
sentence in English, so one index serves a user who switches language. scripts/multilingual makes the graph and the map.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from backstory.recall.embed.files import Repository
from backstory.recall.embed.onnx import open_session, run
from backstory.runtime.forks import no_fork
from backstory.runtime.native import native_call

if TYPE_CHECKING:
    from backstory.recall.arrays import Array, Floats

MODEL = Repository(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
)
GRAPH, MAP = Path(__file__).with_name("multilingual.onnx"), Path(__file__).with_name("multilingual.npz")
UNREAD = ("ga", "ne", "sw", "ta")  # languages that are detected, and that it was not trained on
LAYERS, WIDTH = 12, 384
_MOST_TOKENS = 128  # as it was trained
_START, _END, _UNKNOWN = 0, 2, 3  # the model numbers these itself, and every other piece one above SentencePiece
_LARGEST = 63  # of a weight: with all eight bits, sums overflow on processors without VNNI


class _Opened(NamedTuple):
    session: Any
    tokenizer: Any
    words: Any  # four fifths of the file, so only the rows in use are read
    positions: "Floats"


class Multilingual:
    """An `Embedder` that must be loaded first."""

    name = f"{MODEL.name}@{MODEL.revision}"

    def load(self, download: bool) -> bool:
        """Open the model. Without `download`, return False if its files are not on disk."""
        model, tokenizer = (MODEL.path(name, download) for name in ("model.safetensors", "sentencepiece.bpe.model"))
        if not (model and tokenizer):
            return False
        self._opened = _opened(model, tokenizer)
        return True

    def embed(self, texts: Sequence[str]) -> list["Floats"]:
        return [in_default_space(self.token_states(text)[:, :WIDTH].mean(0)) for text in texts]

    def token_states(self, text: str) -> "Floats":
        """Return a row for each token: its last layer's vector, and then its eighth layer's."""
        import numpy as np

        session, tokenizer, words, positions = self._opened
        with native_call():
            pieces = tokenizer.encode(text)[: _MOST_TOKENS - 2]
        ids = [_START, *(piece + 1 if piece else _UNKNOWN for piece in pieces), _END]
        given = {"words": np.array([[words[id] for id in ids]]), "positions": positions[None, : len(ids)]}
        return run(session, None, given)[0][0]  # type: ignore[no-any-return]

    def count_tokens(self, text: str) -> int:
        with native_call():
            return len(self._opened.tokenizer.encode(text))


def in_default_space(mean: "Floats") -> "Floats":
    """Map a mean of the last layer's vectors to the default encoder's space."""
    import numpy as np

    weights, unit = _map(), np.append(mean / np.linalg.norm(mean), np.float32(1))
    hidden = np.einsum("oi,i->o", weights["hidden"], unit).clip(0)
    return np.einsum("oi,i->o", weights["out"], np.concatenate([hidden, unit]))  # type: ignore[no-any-return]


@cache
def _map() -> dict[str, "Floats"]:
    import numpy as np

    with no_fork, np.load(MAP) as arrays:  # numpy imports what it needs for this as it goes
        return {name: array.astype(np.float32) for name, array in arrays.items()}


@lru_cache(1)
def _opened(model: str, tokenizer: str) -> _Opened:
    with no_fork:
        import numpy  # noqa: F401 (safetensors would import it later)
        from safetensors import safe_open
        from sentencepiece import SentencePieceProcessor

    file: Any = safe_open(model, "numpy")
    weights: dict[str, Array] = {}
    for name in file.keys():  # noqa: SIM118
        if name.startswith(("encoder.", "embeddings.LayerNorm")):
            weights |= _quantized(name, file.get_tensor(name))
    positions, kinds = (file.get_tensor(f"embeddings.{name}_embeddings.weight") for name in ("position", "token_type"))
    words = file.get_slice("embeddings.word_embeddings.weight")
    with native_call():
        pieces = SentencePieceProcessor(tokenizer)
    return _Opened(open_session(GRAPH.read_bytes(), weights), pieces, words, positions + kinds[0])


def _quantized(name: str, array: "Array") -> dict[str, "Array"]:
    if array.ndim == 1:
        return {name: array}
    scales = abs(array).max(1) / _LARGEST
    return {name: (array.T / scales).round().astype("int8", order="C"), name.replace(".weight", ".scale"): scales}
