"""A form in words: in English for the user, and in Chinese for an instruction-tuned model."""

from collections.abc import Sequence
from functools import lru_cache

from mpengine.lyrics.arrangement import UNRHYMED, acrostic_characters
from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.layout import Layout
from mpengine.lyrics.rhyme import FINALS, RhymeBook, rhyme_book
from mpengine.lyrics.songs import describe_melody, read_song
from mpengine.lyrics.variants import MOST_FORMS_KEPT, book_of, lay_out, layouts_of
from mpengine.lyrics.verse.regulated import REGULATED_FORMS
from mpengine.options import Form

# How much of a long form is spelled out. The masks enforce all of it either way.
_MOST_LINES_DESCRIBED = 40
_MOST_EXAMPLE_CHARACTERS = 12
_MOST_LINES_REQUESTED = 16
_MOST_WORD_CHARACTERS = 60
_MOST_TEMPLATE_CHARACTERS = 300
_ROWS_AROUND_BLANK = 2
_ROWS_LEFT_OUT = "……"


def describe_form(form: Form) -> str:
    """One line that shows how the form was read, so that a wrong guess about a song is seen."""
    if not form.has_lines:
        return "text of any shape"
    layout = lay_out(form)
    lengths = _line_lengths(layout)
    description = counted(len(lengths), "line")
    if len(set(lengths)) == 1:
        description += f" of {_length_in_words(lengths[0], ' to ')} characters"
    else:
        sizes = [_length_in_words(length, "-") for length in lengths]
        description += f" of {_abridged(sizes, ',', _MOST_LINES_DESCRIBED)} characters"
    scheme = _scheme(layout)
    if set(scheme) != {UNRHYMED}:
        description += f", rhymed {_abridged(scheme, '', _MOST_LINES_DESCRIBED)}"
    else:
        description += ", unrhymed"
    if form.rhyme:
        description += f", first in {book_of(form, layout).named_class(form.rhyme)}"
    if form.tune:
        description = f"{layout.pattern.names[0]}: {description}"
    if form.melody is not None:
        description += f"; {describe_melody(form)}"
    if form.like is not None:
        description += _what_was_passed_over(form.like)
    return description


@lru_cache(MOST_FORMS_KEPT)
def _what_was_passed_over(song_text: str) -> str:
    """Each kind of row with its first example, such as: 2 credits ("作词：某甲", …)."""
    song = read_song(song_text)
    rows_by_kind: dict[str, list[str]] = {}
    for reason, text in song.passed_over:
        rows_by_kind.setdefault(reason, []).append(text)

    summaries = []
    for kind, texts in rows_by_kind.items():
        printable = "".join(filter(str.isprintable, texts[0]))
        example = _abridged(printable, "", _MOST_EXAMPLE_CHARACTERS)
        summaries.append(f'{counted(len(texts), kind)} ("{example}"{", …" if texts[1:] else ""})')
    return f"; passed over {', '.join(summaries)}" if summaries else ""


def request_in_chinese(form: Form, prompt_text: str) -> str:
    """The user's message that asks a model for this form. The prompt may be a theme or a wish."""
    prompt_text = prompt_text.strip()
    task = f"请{'据此' if prompt_text else ''}{_name_task(form)}。"
    if form.theme:
        task += f"主题是“{form.theme}”。"
    demands = _ask_for_lines(form) if form.has_lines else _ask_for_words(form)
    if form.template is None:
        demands.append(f"每句一行，只写{'下联' if form.couplet else '歌词'}，不要标题和解释。")
    else:
        template = _around_blanks(lay_out(form).text())
        demands.append(f"按下面的模板填词，每个“_”填一个字，只写填好的全文：\n{template}")
    return "\n\n".join(filter(None, [prompt_text, "\n".join([task, *demands])]))


def _name_task(form: Form) -> str:
    if form.couplet:
        return f"对出下联，上联是“{form.couplet.strip()}”"
    if not form.tune:
        return "写一段歌词"
    tune = lay_out(form).pattern.names[0]
    return f"写一首{tune}" if tune in REGULATED_FORMS else f"按词牌《{tune}》填一首词"


def _ask_for_lines(form: Form) -> list[str]:
    layout = lay_out(form)
    demands = [_ask_for_lengths(layout), *_ask_for_rhymes(form, layout)]
    if form.acrostic:
        openings = _abridged(acrostic_characters(form), "", _MOST_LINES_REQUESTED)
        demands.append(f"藏头：各句的第一个字连起来是“{openings}”。")
    return demands + _ask_for_words(form)


def _around_blanks(template: str) -> str:
    """A long template keeps the rows near its blanks, which are those that a filling must suit."""
    if len(template) > _MOST_TEMPLATE_CHARACTERS:
        rows = template.split("\n")
        distances = range(-_ROWS_AROUND_BLANK, _ROWS_AROUND_BLANK + 1)
        blanks = [index for index, row in enumerate(rows) if BLANK in row]
        near = {index + distance for index in blanks for distance in distances}
        shown: list[str] = []
        for index, row in enumerate(rows):
            if index in near:
                shown.append(row)
            elif shown[-1:] != [_ROWS_LEFT_OUT]:
                shown.append(_ROWS_LEFT_OUT)
        template = "\n".join(shown)
    excess = len(template) - _MOST_TEMPLATE_CHARACTERS
    start = max(min(template.find(BLANK) - _MOST_TEMPLATE_CHARACTERS // 2, excess), 0)
    return _abridged(template[start:], "", _MOST_TEMPLATE_CHARACTERS)


def _ask_for_lengths(layout: Layout) -> str:
    lengths = _line_lengths(layout)
    if len(set(lengths)) == 1:
        return f"共{len(lengths)}句，每句{_length_in_words(lengths[0], '到')}个字。"
    sizes = [_length_in_words(length, "到") for length in lengths]
    return f"共{len(lengths)}句，各句的字数依次是{_abridged(sizes, '、', _MOST_LINES_REQUESTED)}。"


def _ask_for_rhymes(form: Form, layout: Layout) -> list[str]:
    scheme = _shared_scheme(form)
    rhymed = [number for number, letter in enumerate(scheme, 1) if letter != UNRHYMED]
    if not rhymed:
        return []
    lines_by_letter: dict[str, list[str]] = {}
    for number, letter in enumerate(scheme[:_MOST_LINES_REQUESTED], 1):
        if letter != UNRHYMED:
            lines_by_letter.setdefault(letter, []).append(str(number))
    groups = [f"第{'、'.join(lines)}句" for lines in lines_by_letter.values() if len(lines) > 1]

    demands = []
    if len(scheme) > 1 and len(set(scheme)) == 1:
        demands.append("每句的最后一个字都押同一个韵。")
    elif groups:
        rest = "，后面的句子也要押韵" if rhymed[-1] > _MOST_LINES_REQUESTED else ""
        demands.append(f"{'押一个韵，'.join(groups)}押一个韵{rest}。")
    if form.rhyme:
        demands.append(f"第{rhymed[0]}句的韵脚用{_name_rhyme(book_of(form, layout), form.rhyme)}。")
    if form.rhyme_depth > 1:
        demands.append("双押：押韵的句子最后两个字都押韵。")
    if form.language == "cantonese":
        demands.append("按粤语读音押韵。")
    return demands


def _name_rhyme(book: RhymeBook, rhyme: str) -> str:
    name = book.named_class(rhyme)
    if book is not rhyme_book():
        return f"{book.name}的“{name}”"
    finals = "、".join(FINALS[name].replace("v", "ü").split())
    return f"{name}辙（韵母是{finals}）"


def _ask_for_words(form: Form) -> list[str]:
    wishes = [("要用上", form.include_words), ("不要用", form.ban_words)]
    return [
        f"{verb}这些词：{_abridged('、'.join(words), '', _MOST_WORD_CHARACTERS)}。"
        for verb, words in wishes
        if words
    ]


def _line_lengths(layout: Layout) -> list[tuple[int, int]]:
    """The fewest and the most characters of each line."""
    return [(line.shortest, len(line.slots)) for line in layout.lines]


def _scheme(layout: Layout) -> list[str]:
    return [line.letter or UNRHYMED for line in layout.lines]


def _shared_scheme(form: Form) -> list[str]:
    """The rhymes that hold in whichever variant the seed chooses."""
    best, *others = layouts_of(form)
    rivals = [
        other
        for other in others
        if other.pattern.rank == best.pattern.rank and other.lengths() == best.lengths()
    ]
    choices = zip(*map(_scheme, [best, *rivals]), strict=True)
    return [UNRHYMED if UNRHYMED in letters else letters[0] for letters in choices]


def _length_in_words(length: tuple[int, int], word_for_to: str) -> str:
    fewest, most = length
    return str(most) if fewest == most else f"{fewest}{word_for_to}{most}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count:,} {noun}s"


def _abridged(items: Sequence[str], separator: str, most: int) -> str:
    return separator.join(items[:most]) + ("…" if len(items) > most else "")
