"""Text files as people save them: UTF-8, UTF-16, GBK or Big5, with any line ending."""

import codecs
import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TextIO

from mpengine.errors import InputError

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "big5"]
_SAMPLE_BYTES = 1 << 16
_MOST_BYTES_A_CHARACTER = 4
# Room for the longest prompt in JSON, which may spell a character with six.
MOST_FILE_LINE_CHARACTERS = 16_000_000

# Bad bytes decode to a lone surrogate, which no text holds, so that a reader can name their line.
_UNDECODABLE = "\udfff"
_MARK_BAD_BYTES = "mpengine"
codecs.register_error(_MARK_BAD_BYTES, lambda error: (_UNDECODABLE, getattr(error, "end", 0)))

# A byte order mark can open any line of files that were joined, and DOS ends a file with Ctrl-Z.
FILE_MARKS = "\ufeff\x1a"


def open_text(path: str | Path, encoding: str | None = None) -> TextIO:
    """Open a file as text that can be rewound, even if the path is a pipe."""
    with reading(path):
        file: IO[bytes] = Path(path).expanduser().open("rb")
        if not file.seekable():
            with file as pipe:
                file = tempfile.TemporaryFile()  # noqa: SIM115
                shutil.copyfileobj(pipe, file)
            file.seek(0)
    return decode(file, encoding)


def read_text(path: str | Path, encoding: str | None = None, limit: int | None = None) -> str:
    """A whole file. One of more than `limit` characters is refused without being read through."""
    most_bytes = -1 if limit is None else _MOST_BYTES_A_CHARACTER * (limit + 2)
    with reading(path), Path(path).expanduser().open("rb") as file:
        data = file.read(most_bytes)
    decoded = decode(io.BytesIO(data), encoding)
    text = decoded.read().rstrip(FILE_MARKS)
    if limit is not None and (len(text) > limit or len(data) == most_bytes):
        raise InputError(f"{path} is longer than {limit:,} characters")
    if is_garbled(text):
        number = next(n for n, line in enumerate(text.split("\n"), 1) if is_garbled(line))
        raise InputError(f"{path}, line {number}: {wrong_encoding(decoded)}")
    return text


def decode(file: IO[bytes], encoding: str | None = None) -> TextIO:
    """The rest of `file` as text. With no `encoding`, a file's is detected, and a pipe is UTF-8."""
    if not encoding:
        encoding = _detect(file) if file.seekable() else "utf-8"
    try:
        name = codecs.lookup(encoding).name
        return io.TextIOWrapper(file, "utf-8-sig" if name == "utf-8" else name, _MARK_BAD_BYTES)
    except LookupError:
        file.close()
        raise InputError(f"unknown encoding {encoding}") from None


def read_lines(file: TextIO) -> Iterator[str]:
    """The lines of `file` with their ends, in bounded memory."""
    number = 0
    while line := file.readline(MOST_FILE_LINE_CHARACTERS + 1):
        number += 1
        if len(line) > MOST_FILE_LINE_CHARACTERS:
            limit = f"{MOST_FILE_LINE_CHARACTERS:,}"
            raise InputError(f"line {number} is longer than {limit} characters")
        yield line.strip(FILE_MARKS)


def numbered_lines(file: TextIO) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number in the file."""
    for number, line in enumerate(read_lines(file), 1):
        text = line.strip().strip(FILE_MARKS).strip()
        if text:
            yield number, text


def is_garbled(text: str) -> bool:
    """Whether decoded text holds bad bytes, or the NULs of UTF-16 read as something else."""
    return _UNDECODABLE in text or "\0" in text


def wrong_encoding(file: TextIO) -> str:
    """What to tell the user about garbled text from `file`."""
    name = file.encoding.removesuffix("-sig")
    return f"not {name} text; save it as UTF-8, or set --encoding"


@contextmanager
def reading(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RuntimeError) as error:  # a NUL in the name, or the ~ of an unknown user
        raise InputError(f"cannot read {path}: {error}") from None


def _detect(file: IO[bytes]) -> str:
    import chardet

    start = file.tell()
    # A long file may open with plain ASCII, which tells nothing. A sample ends with a whole line.
    while sample := file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES):
        if not sample.isascii() or b"\0" in sample:
            break
    file.seek(start)
    found = chardet.detect(
        sample,
        include_encodings=_ENCODINGS,
        no_match_encoding="utf-8",
        empty_input_encoding="utf-8",
    )
    return found["encoding"] or "utf-8"
