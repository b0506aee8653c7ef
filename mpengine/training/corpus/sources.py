"""The files that may hold songs: those named, those in folders, and those in zip archives."""

import bz2
import gzip
import io
import lzma
import mimetypes
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePath
from typing import IO, NamedTuple

from mpengine.errors import InputError
from mpengine.text.files import decode
from mpengine.text.records import DOCUMENT_SUFFIXES, JSON_SUFFIXES, TABLE_SUFFIXES
from mpengine.training.corpus.documents import Skipped

MOST_FILE_BYTES = 2 << 30  # after decompression

_CHUNK_BYTES = 1 << 20
_TEXT_SUFFIXES = (".txt", ".md", ".lrc", ".qrc", ".yrc", ".krc", ".srt", ".vtt")
_READ_SUFFIXES = (*_TEXT_SUFFIXES, *JSON_SUFFIXES, *TABLE_SUFFIXES)
_DECOMPRESSORS: dict[str, Callable[..., IO[bytes] | io.BufferedIOBase]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_ARCHIVE_SUFFIXES = (".tar", ".tgz", ".rar", ".7z", ".zst", ".zip")  # a zip, if it is within one
_MEDIA_TYPES = ("audio/", "image/", "video/")
# What macOS, Windows, Office and Python leave in folders. Nobody misses these in the report.
_LITTER_PREFIXES = (".", "~$", "__macosx", "__pycache__", "thumbs.db", "desktop.ini", "icon\r")
_NOTE_NAMES = ("readme", "license", "licence")
_MODEL_FILES = ("config.json", "adapter_config.json", "training.json")
_ZIP_NAME_IS_UTF_8 = 0x800  # a bit of a member's flags
# zipfile raises RuntimeError for a password, and for a method that it lacks.
_DAMAGE = (EOFError, RuntimeError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)


class Source(NamedTuple):
    file: Path  # on disk. It may be an archive
    place: str  # the name for messages, which ends with that of an archive's member
    open: Callable[[], IO[bytes]]

    @property
    def name(self) -> PurePath:
        """Without a suffix such as .gz."""
        name = PurePath(PurePath(self.place).name)
        return name.with_suffix("") if name.suffix.lower() in _DECOMPRESSORS else name

    @property
    def suffix(self) -> str:
        return self.name.suffix.lower()

    def read(self) -> bytes:
        decompressor = _DECOMPRESSORS.get(PurePath(self.place).suffix.lower())
        data = io.BytesIO()
        with _reading(), self.open() as stored:
            file = decompressor(stored) if decompressor else stored
            while chunk := file.read(_CHUNK_BYTES):
                data.write(chunk)
                if data.tell() > MOST_FILE_BYTES:
                    raise InputError(f"larger than {MOST_FILE_BYTES >> 30} GiB")
        return data.getvalue()


def find_sources(paths: Iterable[str | Path]) -> Iterator[Source | Skipped]:
    """Each file once, however many links lead to it. It must be read before the next is taken."""
    seen: set[tuple[int, int]] = set()
    for given in paths:
        # Path's own methods would raise for the ~ of an unknown user, and for too long a name.
        path = Path(os.path.expanduser(given))
        if not str(given) or not os.path.exists(path):
            raise InputError(f"{str(given) or 'an empty path'} does not exist")
        yield from _visit(path, seen, is_named=True)


def _visit(path: Path, seen: set[tuple[int, int]], is_named: bool) -> Iterator[Source | Skipped]:
    try:
        with _reading():
            status = path.stat()
            if (status.st_dev, status.st_ino) in seen:
                return
            seen.add((status.st_dev, status.st_ino))
            if path.is_dir():
                yield from _visit_folder(path, seen, is_named)
            elif path.suffix.lower() == ".zip":
                yield from _visit_archive(path)
            elif is_named or path.is_file():  # a pipe in a folder would never end
                yield _checked(Source(path, str(path), lambda: path.open("rb")), is_named)
    except InputError as error:
        yield Skipped(str(path), str(error))


def _visit_folder(
    folder: Path, seen: set[tuple[int, int]], is_named: bool
) -> Iterator[Source | Skipped]:
    children = sorted(folder.iterdir())
    if not is_named and any(child.name in _MODEL_FILES for child in children):
        yield Skipped(str(folder), "a model's folder")
        return
    for child in children:
        if not _is_litter(child.name):
            yield from _visit(child, seen, is_named=False)


def _visit_archive(path: Path) -> Iterator[Source | Skipped]:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        named = sorted(zip(_member_names(members), members, strict=True), key=lambda pair: pair[0])
        for name, member in named:
            if not any(map(_is_litter, PurePath(name).parts)):
                source = Source(path, f"{path}/{name}", partial(archive.open, member))
                yield _checked(source, is_named=False)


def _member_names(members: list[zipfile.ZipInfo]) -> list[str]:
    """Windows writes names in the encoding of its language, which zipfile reads as cp437."""
    unmarked = [member for member in members if not member.flag_bits & _ZIP_NAME_IS_UTF_8]
    stored = [member.filename.encode("cp437", "replace") for member in unmarked]
    encoding = decode(io.BytesIO(b"\n".join(stored))).encoding
    names = dict(zip(unmarked, stored, strict=True))
    return [
        names[member].decode(encoding, "replace") if member in names else member.filename
        for member in members
    ]


def _is_litter(name: str) -> bool:
    return name.lower().startswith(_LITTER_PREFIXES)


def _checked(source: Source, is_named: bool) -> Source | Skipped:
    """A file that was named itself is read unless its name shows that it holds no text."""
    if source.suffix in DOCUMENT_SUFFIXES:
        return Skipped(source.place, "save it as plain text or as CSV")
    if source.suffix in _ARCHIVE_SUFFIXES:
        return Skipped(source.place, "unpack it first")
    if not is_named and source.name.stem.lower() in _NOTE_NAMES:
        return Skipped(source.place, "a note about the folder")
    if source.suffix in _READ_SUFFIXES:
        return source
    # A shell's songs/* names the covers and the audio too.
    if is_named and not (mimetypes.guess_type(source.name)[0] or "").startswith(_MEDIA_TYPES):
        return source
    return Skipped(source.place, "not a .txt, .lrc, .jsonl, .json or .csv file")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror or error})") from None
    except _DAMAGE as error:
        raise InputError(f"cannot be unpacked ({error!s:.80})") from None
