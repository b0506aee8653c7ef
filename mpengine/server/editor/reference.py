"""What the page looks up: tunes, structures and rhyme books by name, and characters by rhyme."""

from collections import defaultdict
from http import HTTPStatus

from mpengine.errors import InputError
from mpengine.lyrics.cache import build_once
from mpengine.lyrics.characters import han_only, is_han
from mpengine.lyrics.rhyme import BOOK_NAMES, RhymeBook
from mpengine.lyrics.rhyme.pinyin import load_pypinyin
from mpengine.lyrics.script import script_of, to_script, to_traditional
from mpengine.lyrics.songs import STRUCTURES, Song
from mpengine.lyrics.verse import list_tunes
from mpengine.server.bodies import Fields
from mpengine.server.editor.settings import Settings
from mpengine.server.errors import HttpError

_MOST_RHYMES = 300  # of one class and tone. Those past it are rare, and slow to draw


@build_once
def choices() -> Fields:
    tunes = [
        {**tune, "spellings": _spellings([tune["name"], *tune["other_names"]])}
        for tune in list_tunes()
    ]
    structures = [
        {"name": name, "chinese_name": structure.chinese_name}
        for name, structure in STRUCTURES.items()
    ]
    return {"tunes": tunes, "structures": structures, "rhyme_books": list(BOOK_NAMES)}


def _spellings(names: list[str]) -> list[str]:
    """What someone may type to find a tune: either script, pinyin, or its initials."""
    spellings = []
    for name in names:
        syllables = load_pypinyin().lazy_pinyin(name)
        initials = "".join(syllable[0] for syllable in syllables)
        spellings += [name, to_traditional(name), "".join(syllables), initials]
    return list(dict.fromkeys(spellings))


def rhymes_with(rhyme: str, text: str, settings: Settings) -> Fields:
    """The characters of each class that `rhyme` can mean, by tone, in the song's script."""
    book = settings.shapes[0].book
    script = settings.form.script or script_of(text + rhyme)
    groups = []
    for name in _classes_meant(rhyme.strip(), book):
        by_tone: defaultdict[str, list[str]] = defaultdict(list)
        for char, tone in dict.fromkeys(book.rhyming_characters(name)):
            by_tone[tone].append(char)
        for tone, characters in sorted(by_tone.items(), reverse=True):  # 平 before 仄
            # Apart, or neighbours would be converted as if they were a word.
            spaced = to_script(" ".join(characters[:_MOST_RHYMES]), script)
            groups.append({"name": name, "tone": tone, "characters": han_only(spaced)})
    return {"rhyme_book": book.name, "groups": groups}


def _classes_meant(rhyme: str, book: RhymeBook) -> tuple[str, ...]:
    """A class or a final by its name, or else every class in which a character or word can end."""
    try:
        named: tuple[str, ...] = (book.named_class(rhyme),)
    except InputError as error:
        named = book.classes_of_ending(rhyme) if is_han(rhyme) else ()
        if not named:
            raise HttpError(HTTPStatus.BAD_REQUEST, str(error), "unknown_rhyme") from None
    others = book.classes_of(rhyme) if len(rhyme) == 1 and is_han(rhyme) else ()
    return tuple(dict.fromkeys([*named, *others]))


def words_of(song: Song) -> str:
    """Its headings and sung lines, as they stand in the editor."""
    stanzas = []
    for stanza in song.stanzas:
        heading = [f"[{stanza.heading}]"] if stanza.heading else []
        stanzas.append("\n".join([*heading, *(line.text for line in stanza.lines)]))
    return "\n\n".join(stanzas)
