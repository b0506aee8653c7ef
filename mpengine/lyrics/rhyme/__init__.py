"""Rhyme books: which characters rhyme, and which are level or oblique in tone."""

from mpengine.errors import InputError
from mpengine.lyrics.rhyme.book import LEVEL, OBLIQUE, Reading, RhymeBook
from mpengine.lyrics.rhyme.cantonese import CantoneseBook
from mpengine.lyrics.rhyme.classical import CilinBook, PingshuiBook
from mpengine.lyrics.rhyme.mandarin import FINALS, NEW_FINALS, MandarinBook
from mpengine.lyrics.script import to_simplified
from mpengine.options import Form

__all__ = [
    "BOOK_NAMES",
    "FINALS",
    "LEVEL",
    "OBLIQUE",
    "Reading",
    "RhymeBook",
    "book_of_form",
    "rhyme_book",
]

# Each reads its tables when it is first asked something.
_BOOKS = {
    book.name: book
    for book in (
        MandarinBook("十三辙", FINALS),
        PingshuiBook(),
        CilinBook(),
        MandarinBook("中华新韵", NEW_FINALS),
        CantoneseBook(),
    )
}
BOOK_NAMES = tuple(_BOOKS)
_OTHER_NAMES = {
    "平水": "平水韵", "诗韵": "平水韵", "pingshui": "平水韵",
    "词林": "词林正韵", "词韵": "词林正韵", "cilin": "词林正韵",
    "新韵": "中华新韵", "十四韵": "中华新韵", "xinyun": "中华新韵",
    "shisanzhe": "十三辙",
    "粤韵": "粤语", "cantonese": "粤语",
}  # fmt: skip


def rhyme_book(name: str | None = None) -> RhymeBook:
    """By default 十三辙."""
    plain = to_simplified(name or "十三辙").strip().strip("《》").lower()
    book = _BOOKS.get(_OTHER_NAMES.get(plain, plain))
    if book is None:
        raise InputError(f"unknown rhyme_book {name!r:.40}: choose one of {', '.join(_BOOKS)}")
    return book


def book_of_form(form: Form, default: str | None = None) -> RhymeBook:
    """The book that the form names, or else its pattern's, or else its language's."""
    if default is None and form.language == "cantonese":
        default = CantoneseBook.name
    return rhyme_book(form.rhyme_book or default)
