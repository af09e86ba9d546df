"""A sentence encoder in ONNX format, from the model hub or a folder, run in this process."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from backstory.errors import InvalidInput
from backstory.recall.embed.files import Folder, Repository
from backstory.recall.embed.onnx import open_session, run
from backstory.runtime.forks import no_fork
from backstory.runtime.native import native_call

if TYPE_CHECKING:
    from backstory.recall.arrays import Floats

Pooling = Literal["mean", "first", "last"]

DEFAULT = "Xenova/all-MiniLM-L6-v2"
_DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_MODEL_FILES = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w.-]+))?")
_MOST_TOKENS = 256
_POOLED = {"mean": slice(None), "first": slice(1), "last": slice(-1, None)}
_FOURTH_LAYER = "/encoder/layer.3/output/LayerNorm/Add_1_output_0"  # its name at the default revision


class Encoder:
    """An ONNX model as an embedder. `model` is a folder, "owner/name" or "owner/name@revision".

    `pooling` says which tokens' vectors make a text's. The prefixes go before each query and each stored text.
    """

    def __init__(
        self, model: str | os.PathLike[str], *, pooling: Pooling = "mean", query_prefix: str = "", text_prefix: str = ""
    ) -> None:
        if pooling not in get_args(Pooling):
            raise InvalidInput(f"pooling must be one of {get_args(Pooling)}, not {pooling!r}")
        self._pooled, self.query_prefix, self.text_prefix = _POOLED[pooling], query_prefix, text_prefix
        self._files: Folder | Repository
        folder = Path(model).expanduser()
        if model != DEFAULT and model and folder.is_dir():
            self._files = Folder(folder)
            if not (paths := self._paths(download=False)):
                raise InvalidInput(f"embedder folder {folder} needs tokenizer.json and one of {_MODEL_FILES}")
            self.name = f"{folder.resolve().name}/{os.stat(paths[0]).st_size}"
        elif isinstance(model, str) and (hub := _HUB_NAME.fullmatch(model)):
            self._files = Repository(hub[1], hub[2] or (_DEFAULT_REVISION if model == DEFAULT else "main"))
            self.name = "@".join(self._files)
        else:
            raise InvalidInput(f"embedder {model!r} is neither a folder nor a hub name such as {DEFAULT!r}")
        self.name += "" if pooling == "mean" else f"/{pooling}"
        self.is_default = self.name == f"{DEFAULT}@{_DEFAULT_REVISION}" and not (query_prefix or text_prefix)

    def load(self, download: bool) -> bool:
        """Open the model. Without `download`, return False if its files are not on disk."""
        paths = self._paths(download=False) or (download and self._paths(download=True))
        if not paths:
            if download:
                raise InvalidInput(f"{self.name} needs tokenizer.json and one of {_MODEL_FILES}")
            return False
        self._session, self._tokenizer = _opened(*paths, os.stat(paths[0]).st_mtime, self.is_default)
        self._inputs = [needed.name for needed in self._session.get_inputs()]
        self._output = self._session.get_outputs()[0].name
        self.embed(["ready"])  # a model that wants other inputs fails here, and not in a search
        return True

    def embed(self, texts: Sequence[str]) -> list["Floats"]:
        import numpy as np

        # One at a time: a quantized model scales a batch as a whole, so a vector would depend on its company.
        return [np.atleast_2d(self._run(text, [self._output])[0][0])[self._pooled].mean(0) for text in texts]

    def token_states(self, text: str) -> "Floats":
        """Return a row for each token of the default model: its last layer's vector, and then its fourth layer's.

        The last layer makes all of a sentence's tokens alike. The fourth still knows who did what.
        """
        import numpy as np

        return np.concatenate(self._run(text, [self._output, _FOURTH_LAYER]), axis=2)[0]  # type: ignore[no-any-return]

    def count_tokens(self, text: str) -> int:
        with native_call():
            return len(self._tokenizer.encode(text).ids) - 2

    def _run(self, text: str, outputs: list[str]) -> Any:
        import numpy as np

        with native_call():
            *start, end = self._tokenizer.encode(text).ids
        ids = np.array([[*start[: _MOST_TOKENS - 1], end]], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return run(self._session, outputs, {name: given[name] for name in self._inputs})

    def _paths(self, download: bool) -> tuple[str, str] | None:
        tokenizer = self._files.path("tokenizer.json", download)
        model = tokenizer and next(filter(None, (self._files.path(name, download) for name in _MODEL_FILES)), None)
        return (model, tokenizer) if model and tokenizer else None


@lru_cache(4)
def _opened(model: str, tokenizer_file: str, modified: float, is_default: bool) -> tuple[Any, Any]:
    """Return a session and a tokenizer, which every Memory of the process shares until the model's file changes."""
    with no_fork:
        from tokenizers import Tokenizer

    session = open_session(Path(model).read_bytes() + _as_output(_FOURTH_LAYER) if is_default else model)
    with native_call():
        tokenizer: Any = Tokenizer.from_file(tokenizer_file)
        # transformers and litellm require tokenizers 0.x, so both of its interfaces are in use.
        if hasattr(tokenizer, "compile"):
            tokenizer.padding = tokenizer.truncation = None
            return session, tokenizer.compile()
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return session, tokenizer


def _as_output(tensor: str) -> bytes:
    """Return the protobuf for `graph.output.name`. Appended to an ONNX file, it is merged in as one more output."""
    message = tensor.encode()
    for field in (1, 12, 7):
        message = bytes([field << 3 | 2, len(message)]) + message
    return message
