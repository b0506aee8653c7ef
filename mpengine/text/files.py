"""Text files as people save them: UTF-8, UTF-16, GBK or Big5, with any line ending."""

import codecs
import io
import shutil
import tempfile
from pathlib import Path
from typing import IO, TextIO

from mpengine.errors import InputError

UNDECODABLE = "\udfff"  # stands for bad bytes, so that the reader can name the line that has them
codecs.register_error("mpengine", lambda error: (UNDECODABLE, getattr(error, "end", 0)))

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030", "big5"]
_SAMPLE_BYTES = 1 << 16


def open_text(path: str | Path, encoding: str | None = None) -> TextIO:
    """The result can be rewound, even if the path is a pipe."""
    try:
        file: IO[bytes] = open(Path(path).expanduser(), "rb")  # noqa: SIM115
        if not file.seekable():
            with file as pipe:
                shutil.copyfileobj(pipe, file := tempfile.TemporaryFile())  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    try:
        encoding = codecs.lookup(encoding or _detect(file)).name
        file.seek(0)
        return io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding, "mpengine")
    except LookupError:
        file.close()
        raise InputError(f"unknown encoding {encoding}") from None


def _detect(file: IO[bytes]) -> str:
    import chardet

    file.seek(0)
    # A long file may open with plain ASCII, which tells nothing.
    samples = iter(lambda: file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES), b"")
    sample = next((part for part in samples if not part.isascii() or b"\0" in part), b"")
    found = chardet.detect(
        sample,
        include_encodings=_ENCODINGS,
        no_match_encoding="utf-8",
        empty_input_encoding="utf-8",
    )
    return found["encoding"] or "utf-8"


def read_text(path: str | Path, encoding: str | None = None, limit: int = -1) -> str:
    with open_text(path, encoding) as file:
        text = file.read(limit)
        if file.read(1):
            raise InputError(f"{path} is longer than {limit:,} characters")
    if (bad := text.find(UNDECODABLE)) >= 0 or (bad := text.find("\0")) >= 0:
        line = text.count("\n", 0, bad) + 1
        raise InputError(f"{path}, line {line}: not {file.encoding} text; set --encoding")
    return text
