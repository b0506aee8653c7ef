"""The songs and texts in people's files, with an account of what was left out.

`sources` finds the files, `rows` reads JSON and tables, and `texts` reads the other files: `kinds`
tells songs from prose, and `collections` parts many songs. `duplicates` finds what is there twice.
"""

import io
from collections.abc import Iterable
from pathlib import Path

from mpengine.errors import InputError
from mpengine.text.files import decode, is_garbled, read_lines, wrong_encoding
from mpengine.training.corpus.documents import Corpus, Document, Found, Skipped, printable
from mpengine.training.corpus.rows import holds_rows, read_rows
from mpengine.training.corpus.sources import Source, find_sources
from mpengine.training.corpus.texts import read_plain_text

__all__ = ["Corpus", "Document", "read_corpus", "read_documents"]

MOST_CORPUS_CHARACTERS = 1_000_000_000  # all of it is held in memory


def read_corpus(
    paths: Iterable[str | Path], encoding: str | None = None, text_field: str | None = None
) -> Corpus:
    """As `read_documents`, with only the first of any documents that are nearly the same."""
    from mpengine.training.corpus.duplicates import find_duplicates

    read = read_documents(paths, encoding, text_field)
    originals = find_duplicates([document.text for document in read.documents])
    corpus = Corpus(files=read.files, skipped=read.skipped)
    for index, (place, document) in enumerate(zip(read.places, read.documents, strict=True)):
        if index in originals:
            corpus.add(Skipped(f"{place} of {read.places[originals[index]]}", "a duplicate"))
        else:
            corpus.add(Found(place, document))
    return corpus


def read_documents(
    paths: Iterable[str | Path], encoding: str | None = None, text_field: str | None = None
) -> Corpus:
    """From files and folders, in the order of their names. There is at least one document."""
    paths = list(paths)
    decode(io.BytesIO(), encoding)  # refuses an unknown encoding once, and not for each file
    corpus = Corpus()
    characters = 0
    for source in find_sources(paths):
        if isinstance(source, Skipped):
            corpus.add(source)
            continue
        if corpus.files[-1:] != [source.file]:  # an archive has many sources
            corpus.files.append(source.file)
        for entry in _read_source(source, encoding, text_field):
            corpus.add(entry)
            characters += len(entry.document.text) if isinstance(entry, Found) else 0
        if characters > MOST_CORPUS_CHARACTERS:
            raise InputError(f"the data is longer than {MOST_CORPUS_CHARACTERS:,} characters")
    if not corpus.documents:
        reasons = "".join(f"; {line}" for line in corpus.skipped_lines()[:3])
        where = printable(", ".join(map(str, paths)))
        raise InputError(f"there is no song or text in {where:.200}{reasons}")
    return corpus


def _read_source(
    source: Source, encoding: str | None, text_field: str | None
) -> list[Found | Skipped]:
    """A file that cannot be read is skipped whole, and does not stop the others."""
    try:
        file = decode(io.BytesIO(source.read()), encoding)
        if holds_rows(file, source.suffix, text_field):
            return list(read_rows(file, source, text_field)) or [Skipped(source.place, "no rows")]
        text = "".join(read_lines(file))
        if is_garbled(text):
            raise InputError(wrong_encoding(file))
        return list(read_plain_text(text, source))
    except InputError as error:
        return [Skipped(source.place, str(error))]
