"""Compressed MusicXML (.mxl), which is a zip file. It is unpacked in memory, up to a limit."""

import io
import zipfile
import zlib

from mpengine.errors import InputError
from mpengine.lyrics.music.xml_tree import parse_xml

_MOST_UNPACKED_BYTES = 16_000_000
_MOST_CONTAINER_BYTES = 100_000
_CONTAINER = "META-INF/container.xml"  # which names the score
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, OverflowError)


def unpack_score(data: bytes) -> bytes:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            container = parse_xml(_read_member(archive, _CONTAINER, _MOST_CONTAINER_BYTES))
            paths = [entry.get("full-path", "") for entry in container.iter("rootfile")]
            return _read_member(archive, paths[0] if paths else "", _MOST_UNPACKED_BYTES)
    except InputError:
        raise
    except KeyError:
        raise InputError("the melody is a zip file, but not compressed MusicXML") from None
    except (*_ZIP_ERRORS, RuntimeError) as error:  # the last is for a password or a new version
        raise InputError(f"the melody is a broken zip file: {error!s:.80}") from None


def _read_member(archive: zipfile.ZipFile, name: str, most_bytes: int) -> bytes:
    """Only deflate, which MusicXML prescribes, can be unpacked a bounded piece at a time."""
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError("the melody is a zip file that is not compressed with deflate")
    with archive.open(name) as member:
        data = member.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise InputError(f"the melody unpacks to more than {most_bytes:,} bytes")
    return data
