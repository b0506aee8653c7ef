"""XML from a stranger, as a tree. Nothing that it names is opened, and nothing in it expands."""

from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from mpengine.errors import InputError

_MOST_ELEMENTS = 500_000  # about 30,000 notes, as editors write them


def parse_xml(source: str | bytes) -> Element:
    builder = TreeBuilder()
    count = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal count
        count += 1
        if count > _MOST_ELEMENTS:
            refuse_large_score()
        builder.start(tag, attributes)

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_declarations
    parser.StartElementHandler = start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(source, True)
    except InputError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:  # the last two are for encodings
        raise InputError(f"the melody is broken XML: {error!s:.80}") from None
    return builder.close()


def refuse_large_score() -> NoReturn:
    raise InputError("the melody's score is too large: save the part to sing by itself")


def _refuse_declarations(
    name: str, system_id: str | None, public_id: str | None, has_declarations: bool
) -> None:
    """Entities and default attributes can blow a file up. No score editor writes either."""
    if has_declarations:
        raise InputError("the melody's XML declares entities or attributes, which is not allowed")
