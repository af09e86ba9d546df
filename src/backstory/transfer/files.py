"""Finds the JSON in a file, a zip or a folder, and reads it one record at a time."""

import io
import json
import lzma
import re
import zipfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from backstory import limits
from backstory.errors import InvalidInput

# What reading a damaged, encrypted or oddly compressed zip can raise.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError, ValueError)

_WANTED = re.compile(r"(?:.*/)?(?:(?:conversations|memories)(?:[-_]\d+)?|memories/[^/]+)\.json", re.I)
_OF_AN_EXPORT = re.compile(r"(?:conversations|memories)(?:[-_]\d+)?(?:\.zip)?", re.I)  # a folder or a zip in a folder
_WRAPPER = re.compile(r'\s*\{\s*"conversations"\s*:\s*(?=\[)')
_SPACE = re.compile(r"[ \t\r\n]*")
_CHUNK = 2**20
_TOO_LARGE = f"It is over the limit of {limits.RECORD_BYTES // 2**20} MiB for one record."


class Part(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes]]


class Unreadable(NamedTuple):
    """Stands for a record that is not JSON."""

    reason: str


def is_sqlite(path: Path) -> bool:
    return _starts_with(path, b"SQLite format 3\0")


@contextmanager
def parts_of(path: Path) -> Iterator[list[Part]]:
    with ExitStack() as archives:
        if path.is_dir():
            yield _conversations(path, list(_in_folder(path, "", archives)))
        elif _starts_with(path, b"PK"):
            yield _conversations(path, _in_zip(path, "", archives))
        else:
            yield [Part(path.name, path.stat().st_size, partial(_opened, path))]


def _in_folder(folder: Path, prefix: str, archives: ExitStack) -> Iterator[Part]:
    for each in folder.iterdir():
        if not _OF_AN_EXPORT.fullmatch(each.name):
            yield from [Part(prefix + each.name, each.stat().st_size, partial(_opened, each))] if each.is_file() else []
        elif each.is_dir() and not each.is_symlink():
            yield from _in_folder(each, f"{prefix}{each.name}/", archives)
        elif each.suffix:
            yield from _in_zip(each, f"{prefix}{each.name}/", archives)


def _in_zip(path: Path, prefix: str, archives: ExitStack) -> list[Part]:
    try:
        archive = archives.enter_context(zipfile.ZipFile(path))
    except _ZIP_ERRORS as error:
        raise InvalidInput(f"{path} is a damaged zip; maybe its download was cut short ({error}).") from None
    members = [info for info in archive.infolist() if not info.filename.startswith("__MACOSX/")]
    return [Part(prefix + member.filename, member.file_size, partial(archive.open, member)) for member in members]


def records(part: Part) -> Iterator[tuple[str, Any, int]]:
    """Yield the location and value of each record, and how many bytes have been read."""
    location, offset = "its start", 0
    try:
        with part.open() as file:
            for location, value in _records(file):
                yield location, value, (offset := file.tell())
    except _ZIP_ERRORS as error:
        yield f"after {location}", Unreadable(f"It could not be read ({error})."), offset


def _records(file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    """Read the items of an array, JSON Lines, or indented objects."""
    start = file.read(4096).removeprefix(BOM_UTF8).lstrip()
    file.seek(0)
    if start[:1] not in (b"[", b"{") or b"\0" in start[:2]:
        yield "at its start", Unreadable("It is not JSON in UTF-8." if start else "It is empty.")
    elif re.match(rb"\{[^\r\n]|\[.*\]\s*[\r\n]\s*\[", start) and not _WRAPPER.match(start.decode("latin-1")):
        yield from _lines(file)
    else:
        yield from _Values(file).read()


def _lines(file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    lines = io.TextIOWrapper(file, "latin-1")  # a character for each byte, and any of the three line endings
    for number, line in enumerate(iter(partial(lines.readline, limits.RECORD_BYTES + 1), ""), 1):
        if len(line) > limits.RECORD_BYTES:
            yield f"line {number}", Unreadable(f"{_TOO_LARGE} Nothing after it was read.")
            return
        if line.strip():
            try:
                value = json.loads(line.encode("latin-1").decode("utf-8-sig"))
            except (ValueError, RecursionError) as error:
                value = Unreadable(_not_json(error))
            yield f"line {number}", value


class _Values:
    """Runs the standard decoder over a window of the text, which grows until it holds a whole record.

    ijson is a third slower, sets no limit on a record's size, and loses or refuses half of a surrogate pair.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = io.TextIOWrapper(file, "utf-8-sig", newline="")
        self._decoder, self._text, self._at = json.JSONDecoder(), "", 0

    def read(self) -> Iterator[tuple[str, Any]]:
        number = 1
        try:
            self._next()
            wrapper = _WRAPPER.match(self._text)
            self._at = wrapper.end() if wrapper else self._at
            array = self._skip("[")
            while not (array and self._skip("]")) and (array or self._next()):
                if array and number > 1 and not self._skip(","):
                    raise ValueError("a comma or a closing bracket is missing" if self._next() else "the file ends")
                yield f"record {number}", self._value()
                number += 1
            if wrapper:  # what follows the conversations is a record of its own
                self._text, self._at = '{"conversations": []' + self._text[self._at :], 0
                yield f"record {number}", self._value()
            if self._next():
                raise ValueError("there is more after the array's end")
        except (ValueError, RecursionError) as error:
            reason = str(error) if isinstance(error, InvalidInput) else _not_json(error)
            yield f"record {number}", Unreadable(f"{reason} Nothing after it was read.")

    def _value(self) -> Any:
        self._next()
        failure = None
        while True:
            try:
                value, self._at = self._decoder.raw_decode(self._text, self._at)
                return value
            except json.JSONDecodeError as error:
                earlier, failure = failure, error.pos - self._at
                if earlier == failure and not error.msg.startswith("Unterminated"):  # more text did not help
                    raise
                if len(self._text) - self._at >= limits.RECORD_BYTES:
                    raise InvalidInput(_TOO_LARGE) from None
                if not self._more():
                    raise

    def _skip(self, sign: str) -> bool:
        found = self._next() == sign
        self._at += found
        return found

    def _next(self) -> str:
        """Return the next character that is not white space, or nothing at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def _more(self) -> bool:
        buffered = len(self._text) - self._at
        more = self._file.read(max(min(buffered, limits.RECORD_BYTES - buffered), _CHUNK))
        self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def _not_json(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "It is nested too deeply."
    if isinstance(error, UnicodeDecodeError):
        return "The text at or after it is not UTF-8."
    cause = (
        error.msg.removesuffix(" at").removesuffix(" starting") if isinstance(error, json.JSONDecodeError) else error
    )
    return f"It is cut off or is not valid JSON ({cause})."


def _conversations(path: Path, parts: list[Part]) -> list[Part]:
    named = [part for part in parts if _WANTED.fullmatch(part.name)]
    others = [part for part in parts if part.name.lower().endswith((".json", ".jsonl"))]
    if named or len(others) == 1:
        return sorted(named or others, key=lambda part: part.name)
    inner = " Import the zip inside it that holds the conversations." * any(p.name.endswith(".zip") for p in parts)
    raise InvalidInput(f"{path} holds no conversations.json or conversations-000.json.{inner}")


def _starts_with(path: Path, magic: bytes) -> bool:
    with _opened(path) as file:
        return file.read(len(magic)) == magic


def _opened(path: Path) -> IO[bytes]:
    return path.open("rb")
