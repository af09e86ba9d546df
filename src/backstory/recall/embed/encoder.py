"""A sentence encoder in ONNX format, from the model hub or a folder, run in this process."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from backstory.errors import InvalidInput
from backstory.runtime.native import native_call

if TYPE_CHECKING:
    from backstory.recall.arrays import Floats

DEFAULT = "Xenova/all-MiniLM-L6-v2"
_DEFAULT_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_MODEL_FILES = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w.-]+))?")
_MOST_TOKENS = 256
_FOURTH_LAYER = "/encoder/layer.3/output/LayerNorm/Add_1_output_0"  # its name at the default revision


class Encoder:
    """An `Embedder` that must be loaded first. `model` is a folder, "owner/name" or "owner/name@revision"."""

    def __init__(self, model: str | os.PathLike[str]) -> None:
        self._folder = Path(model).expanduser()
        self._repo: str | None = None
        if model != DEFAULT and model and self._folder.is_dir():
            found = [path for name in _MODEL_FILES if (path := self._folder / name).is_file()]
            if not found or not (self._folder / "tokenizer.json").is_file():
                raise InvalidInput(f"embedder folder {self._folder} needs tokenizer.json and one of {_MODEL_FILES}")
            self.name = f"{self._folder.resolve().name}/{found[0].stat().st_size}"
        elif isinstance(model, str) and (hub := _HUB_NAME.fullmatch(model)):
            self._repo, self._revision = hub[1], hub[2] or (_DEFAULT_REVISION if model == DEFAULT else "main")
            self.name = f"{self._repo}@{self._revision}"
        else:
            raise InvalidInput(f"embedder {model!r} is neither a folder nor a hub name such as {DEFAULT!r}")

    @property
    def is_default(self) -> bool:
        return self.name == f"{DEFAULT}@{_DEFAULT_REVISION}"

    def load(self, download: bool) -> bool:
        """Open the model. Without `download`, return False if its files are not on disk."""
        paths = self._paths(download=False) or (download and self._paths(download=True))
        if not paths:
            if download:
                raise InvalidInput(f"{self.name} needs tokenizer.json and one of {_MODEL_FILES}")
            return False
        with native_call():
            self._session, self._tokenizer = _opened(*paths, os.stat(paths[0]).st_mtime, self.is_default)
        self._inputs = [needed.name for needed in self._session.get_inputs()]
        self._output = self._session.get_outputs()[0].name
        self.embed(["ready"])  # a model that wants other inputs fails here, and not in a search
        return True

    def embed(self, texts: Sequence[str]) -> list["Floats"]:
        """Return the mean token vector of each text."""
        import numpy as np

        # One at a time: a quantized model scales a batch as a whole, so a vector would depend on its company.
        return [np.atleast_2d(self._run(text, [self._output])[0][0]).mean(0) for text in texts]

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
            return self._session.run(outputs, {name: given[name] for name in self._inputs})

    def _paths(self, download: bool) -> tuple[str, str] | None:
        tokenizer = self._path("tokenizer.json", download)
        model = tokenizer and next(filter(None, (self._path(name, download) for name in _MODEL_FILES)), None)
        return (model, tokenizer) if model and tokenizer else None

    def _path(self, name: str, download: bool) -> str | None:
        if self._repo is None:
            return _file(self._folder / name)
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        if not download:
            return _file(_snapshot(self._repo, self._revision) / name)
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
        from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError

        with suppress(HfHubHTTPError):  # with no network this raises at once, where a download retries for 23 s
            get_hf_file_metadata(hf_hub_url(self._repo, name, revision=self._revision))
        try:
            return hf_hub_download(self._repo, name, revision=self._revision)
        except RemoteEntryNotFoundError:
            return None


@lru_cache(4)
def _opened(model: str, tokenizer_file: str, modified: float, is_default: bool) -> tuple[Any, Any]:
    """Return a session and a tokenizer, which every Memory of the process shares until the model's file changes."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # no pool: it would compete with the application and not survive a fork
    graph = Path(model).read_bytes() + _as_output(_FOURTH_LAYER) if is_default else model
    with native_call():
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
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


def _file(path: Path) -> str | None:
    return str(path) if path.is_file() else None


def _snapshot(repo: str, revision: str) -> Path:
    """Return a revision's folder in the hub's cache. Importing the hub's own look-up takes a third of a deadline."""
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = Path(HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
    branch = folder / "refs" / revision
    return folder / "snapshots" / (branch.read_text().strip() if branch.is_file() else revision)
