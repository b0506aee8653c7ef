import random
from itertools import product

import pytest

from mpengine import Form, InputError, check
from mpengine.lyrics.rhyme import rhyme_book
from mpengine.lyrics.verse import describe_tune, list_tunes, parallelism, verse_patterns


def allows(phrase, tones):
    state = phrase.tones.start
    for offset, tone in enumerate(tones):
        state = state and phrase.tones.after(state, offset, tone)
    return state is not None


def allowed_lines(phrase):
    return {"".join(line) for line in product("平仄", repeat=phrase.length) if allows(phrase, line)}


def letters(tune):
    return "".join(phrase.letter or "x" for phrase in verse_patterns(Form(tune=tune))[0].phrases)


def written_at_random(pattern, rng):
    """A poem that obeys the pattern, as a model would write it through masks."""
    book = rhyme_book(pattern.rhyme_book)
    common = [char for char in book.ranked_characters()[:1500] if char not in pattern.unused]
    classes = {}
    lines = []
    for phrase in pattern.phrases:
        if phrase.letter and phrase.letter not in classes:
            classes[phrase.letter] = rng.choice(sorted(phrase.rhyme_classes))
        copied = {
            echo.offset + step: (echo.source, echo.source_offset + step)
            for echo in phrase.echoes
            for step in range(echo.length)
        }
        line = []
        lines.append(line)
        state = phrase.tones.start
        for offset in range(phrase.length):
            candidates = rng.sample(common, 100)
            if offset in copied:
                candidates = [lines[copied[offset][0]][copied[offset][1]]]
            elif phrase.letter and offset == phrase.length - 1:
                wanted = classes[phrase.letter]
                candidates = (char for char in common if book.usual_classes.get(char) == wanted)
            tones = phrase.tones.tones
            char = next(c for c in candidates if phrase.tones.after(state, offset, tones.get(c)))
            state = phrase.tones.after(state, offset, tones.get(char))
            line.append(char)
    return "".join(
        "".join(line) + p.separator for line, p in zip(lines, pattern.phrases, strict=True)
    )


def test_a_quatrain_is_written_in_the_plain_lines_with_no_lone_level_tone():
    first = verse_patterns(Form(tune="五绝"))[0]
    assert list(map(allowed_lines, first.phrases)) == [
        {"仄仄平平仄", "平仄平平仄"},
        {"平平仄仄平", "平平平仄平", "仄平平仄平"},
        {"平平平仄仄", "仄平平仄仄"},
        {"仄仄仄平平", "平仄仄平平"},
    ]


@pytest.mark.parametrize("name", ["五绝", "七绝", "五律", "七律"])
def test_regulated_verse_opens_in_four_ways_that_all_oppose_and_agree(name):
    patterns = verse_patterns(Form(tune=name))
    openings = set()
    for pattern in patterns:
        lines = [min(allowed_lines(phrase)) for phrase in pattern.phrases]
        openings.add((lines[0][1], lines[0][-1]))
        for number in range(1, len(lines)):
            assert (lines[number][1] == lines[number - 1][1]) == (number % 2 == 0)
            assert (lines[number][-1] == "平") == (number % 2 == 1)
        assert [bool(p.letter) for p in pattern.phrases] == [line[-1] == "平" for line in lines]
    assert len(patterns) == len(openings) == 4


def test_whatever_obeys_a_tunes_pattern_has_no_fault():
    rng = random.Random(0)
    tunes = [tune["name"] for tune in list_tunes()]
    assert len(tunes) > 200
    for tune in tunes:
        form = Form(tune=tune)
        # A variant of 调笑令 repeats a rhyme backwards, which needs a writer that looks ahead.
        for pattern in verse_patterns(form)[: 1 if tune == "调笑令" else None]:
            text = written_at_random(pattern, rng)
            assert not check(text, form).faults, text


@pytest.mark.parametrize(
    ("tune", "scheme"),
    [("菩萨蛮", "AABBCCDD"), ("清平乐", "AAAABBxB"), ("定风波", "AABBACCADDA"),
     ("相见欢", "AAxABBAxA"), ("西江月", "xAAAxAAA"), ("浣溪沙", "AAAxAA")],
)  # fmt: skip
def test_rhymes_change_return_and_cross_as_the_manuals_say(tune, scheme):
    assert letters(tune) == scheme


def test_a_rhyme_that_crosses_tones_becomes_two_where_a_class_has_one_tone():
    (pattern,) = verse_patterns(Form(tune="西江月", rhyme_book="平水韵"))
    assert "".join(phrase.letter or "x" for phrase in pattern.phrases) == "xAABxAAB"


@pytest.mark.parametrize("tune", ["满江红", "念奴娇", "忆秦娥"])
def test_some_tunes_rhyme_in_the_entering_tone_where_the_book_has_one(tune):
    last = verse_patterns(Form(tune=tune))[0].phrases[-1]
    assert last.rhyme_classes == {f"第十{number}部" for number in "五六七八九"}
    modern = verse_patterns(Form(tune=tune, rhyme_book="中华新韵"))[0].phrases[-1]
    assert len(modern.rhyme_classes) == 14


@pytest.mark.parametrize(
    ("tune", "index", "echo"),
    [("如梦令", 5, (0, 2, 4, 0)), ("忆秦娥", 2, (0, 3, 1, 4)), ("长相思", 1, (1, 2, 0, 1))],
)
def test_some_tunes_repeat_words(tune, index, echo):
    assert verse_patterns(Form(tune=tune))[0].phrases[index].echoes == (echo,)


@pytest.mark.parametrize(
    ("tune", "stanzas"),
    [("水调歌头", [48, 47]), ("清平乐", [22, 24]), ("如梦令", [33]), ("兰陵王", [48, 42, 40])],
)
def test_stanzas_part_where_the_manuals_say(tune, stanzas):
    phrases = verse_patterns(Form(tune=tune))[0].phrases
    text = "".join("_" * phrase.length + phrase.separator for phrase in phrases)
    assert [stanza.count("_") for stanza in text.split("\n\n")] == stanzas


@pytest.mark.parametrize(
    ("name", "tunes"),
    [("百字令", ["念奴娇"]), ("鳳棲梧", ["蝶恋花"]), ("《沁园春·雪》", ["沁园春"]),
     ("乌夜啼", ["乌夜啼", "相见欢"]), ("七言律诗", ["七律"])],
)  # fmt: skip
def test_a_tune_is_found_by_any_of_its_names(name, tunes):
    found = [pattern.names[0] for pattern in verse_patterns(Form(tune=name))]
    assert list(dict.fromkeys(found)) == tunes


@pytest.mark.parametrize("name", ["水掉歌头", "水调头", "shui diao ge tou"])
def test_an_unknown_tune_gets_the_nearest_names(name):
    with pytest.raises(InputError, match="did you mean 水调歌头"):
        describe_tune(name)


def test_a_second_line_opposes_the_first_and_has_none_of_its_characters():
    (pattern,) = verse_patterns(Form(couplet="上联：春风得意马蹄疾"))
    (phrase,) = pattern.phrases
    assert {line[1::2] + line[-1] for line in allowed_lines(phrase)} == {"仄平仄平"}
    assert {"春", "风", "風", "馬"} < pattern.unused


def test_a_second_line_has_the_breaks_and_repeats_of_the_first():
    form = Form(couplet="风声雨声读书声，声声入耳")
    text = written_at_random(verse_patterns(form)[0], random.Random(0))
    assert text[7] == "，"
    assert len({text[place] for place in (1, 3, 6, 8, 9)}) == 1
    assert check(text, form).passed


@pytest.mark.parametrize("first", ["hello", "春风2024", "，"])
def test_a_first_line_must_be_chinese(first):
    with pytest.raises(InputError, match="Han characters"):
        verse_patterns(Form(couplet=first))


def test_matching_parts_of_speech_rank_a_second_line_higher():
    assert parallelism("明月松间照", "清泉石上流") > parallelism("明月松间照", "不知何处去")
