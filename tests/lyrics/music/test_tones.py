import random
from itertools import pairwise, product

import pycantonese
import pytest

from mpengine import Form, InputError
from mpengine.lyrics.music import mandarin
from mpengine.lyrics.rhyme import book_of_form, rhyme_book
from mpengine.lyrics.songs import fit_words, song_patterns
from tests.lyrics.music.scores import keys, midi, musicxml, random_tune

# Characters with one reading, and the height of each.
CANTONESE = {"晴": 0, "又": 1, "四": 2, "我": 2, "詩": 3, "史": 3, "一": 3, "各": 2, "寂": 1}


def phrases_of(tune=None, **options):
    [pattern] = song_patterns(Form(melody=tune and musicxml(tune), **options))
    return pattern.phrases


def allows(phrase, text):
    rule = phrase.tones
    state = rule.start
    for offset, char in enumerate(text):
        state = rule.after(state, offset, rule.tones.get(char))
        if state is None:
            return False
    return True


def clashes(text, tune=None, **options):
    fitted = fit_words(text, Form(melody=tune and musicxml(tune), **options))
    return [(line, clash) for line, phrase in enumerate(fitted) for clash in phrase.clashes]


def test_cantonese_allows_exactly_the_tones_that_never_move_against_the_tune():
    pitches = [60, 61, 61, 59]
    [phrase] = phrases_of("C C# C# B3", language="cantonese")
    for text in product(CANTONESE, repeat=4):
        moves = zip(pairwise(pitches), pairwise(map(CANTONESE.get, text)), strict=True)
        follows = all((p2 - p1) * (h2 - h1) >= 0 for (p1, p2), (h1, h2) in moves)
        assert allows(phrase, text) == follows, text


def test_cantonese_heights_agree_with_an_independent_dictionary():
    [phrase] = phrases_of(tones="0")
    height_of = {"4": 0, "6": 1, "3": 2, "5": 2, "1": 3, "2": 3}
    for char in "春眠不覺曉處聞啼鳥夜來風雨聲花落知多少白日依山盡黃河入海流欲窮千里目":
        [(_, spelling)] = pycantonese.characters_to_jyutping(char)
        lowest, highest = phrase.tones.tones.get(char, (0, 3))
        assert lowest <= height_of[spelling[-1]] <= highest, char


def test_a_character_with_two_readings_goes_only_where_both_fit():
    [rising] = phrases_of("C G", language="cantonese")
    [level] = phrases_of("C C", language="cantonese")
    assert not allows(rising, "又长")  # coeng4 or zoeng2
    assert allows(level, "又长")
    assert allows(rising, "又好")
    assert not allows(rising, "詩好")  # hou2 would do, but hou3 would not


@pytest.mark.parametrize("char", "月人年門")
def test_a_tone_that_speech_may_raise_goes_only_where_it_fits_raised_too(char):
    [falling] = phrases_of("G C", language="cantonese")
    assert not allows(falling, "四" + char)
    assert allows(falling, "詩" + char)
    assert allows(falling, char + "晴")


def test_a_simplified_character_has_the_tones_of_all_that_it_stands_for():
    [rising] = phrases_of("C G", language="cantonese")
    assert not allows(rising, "詩溪")  # kai1, but 谿 is also hai4
    assert allows(rising, "晴溪")


@pytest.mark.parametrize(
    ("tune", "allowed", "refused"),
    [
        ("C D", ["天马", "马天"], []),
        ("C Eb", ["马天", "河天", "天地", "马河"], ["天马", "天河", "河马", "天长"]),
        ("G C", ["天马", "河马", "地天"], ["马天", "河天"]),
        ("G C", ["美酒"], ["美人"]),  # before another third tone, a third is a second
        ("C G", [], ["美酒"]),
        ("G C", ["一天", "不来"], ["一夜", "不见"]),
        ("C:2 G:.5 G:.5", ["天的马"], ["的天马"]),
        ("C G:3", [], ["天的"]),
    ],
)
def test_mandarin_follows_leaps_with_its_tones_as_spoken(tune, allowed, refused):
    [phrase] = phrases_of(tune)
    assert [text for text in allowed + refused if allows(phrase, text)] == allowed


def test_mandarin_tones_change_before_their_neighbours():
    assert "".join(mandarin.spoken_tones("你好一样一天不对不来的唯一")) == "2324412442021"


@pytest.mark.parametrize("language", ["mandarin", "cantonese"])
@pytest.mark.parametrize("runs_on", [False, True])
def test_the_check_finds_no_fault_in_words_that_the_rules_allow(language, runs_on):
    characters = "天山河年雨海月路一不秋明水雪晴又"
    for seed in range(8):
        draw = random.Random(seed)
        notes, _ = random_tune(seed)
        if runs_on:
            notes = [(beat, beat + 1, pitch) for beat, (_, _, pitch) in enumerate(notes)]
        form = Form(melody=midi(keys(notes)), language=language)
        lines = []
        for phrase in song_patterns(form)[0].phrases:
            texts = [""]
            for _ in range(phrase.length):
                longer = [text + char for text in texts for char in characters]
                longer = [text for text in longer if allows(phrase, text)]
                texts = draw.sample(longer, min(len(longer), 25))
            lines.append(texts[0])
        found = [clash for phrase in fit_words("\n".join(lines), form) for clash in phrase.clashes]
        assert all(clash.is_doubt for clash in found), (lines, found)


def test_the_check_marks_where_words_fight_the_tune():
    [(line, clash)] = clashes("春风\n山河", "G G r:2 | C G r:2")
    assert (line, clash.offset, clash.is_doubt) == (1, 1, False)
    assert clash.reason == "the tones of 山河 fall where the tune rises"
    [(_, parted)] = clashes("看月亮", "C:.5 C:3 C:.5")
    assert parted == (1, "a long note or a rest parts the word 月亮", True)


def test_words_are_laid_on_the_notes_however_their_lines_are_broken():
    form = Form(melody=musicxml("C C C r | C C r:2"))

    def laid(text):
        return [(phrase.text, phrase.notes) for phrase in fit_words(text, form)]

    assert laid("[00:01.00]长亭外古道") == [("长亭外", 3), ("古道", 2)]
    assert laid("长亭，古道") == [("长亭", 3), ("古道", 2)]
    assert laid("长亭 外面\n古道") == [("长亭外面", 3), ("古道", 2)]
    assert laid("春__，\n__，\n") == [("春__", 3), ("__", 2)]
    assert laid("baby来") == [("__来", 3), ("", 2)]


def test_a_candidate_pays_for_a_word_across_a_long_note():
    [phrase] = phrases_of("C:.5 C:3 C:.5")
    assert phrase.cost("月亮高") == 0 < phrase.cost("看月亮")


def test_a_0243_pattern_fixes_each_height():
    first, second = phrases_of(tones="０２４３，3x9")
    assert (first.length, first.separator, second.length) == (4, "\n", 3)
    assert allows(first, "時事我詩")
    assert not allows(first, "時事詩我")
    assert allows(second, "史长詩")
    [(_, clash)] = clashes("時事詩詩", tones="0243")
    assert clash == (2, "詩 is a 3, not a 4", False)
    with pytest.raises(InputError, match="for Cantonese"):
        phrases_of(tones="0243", language="mandarin")


def test_cantonese_rhymes_by_its_own_finals():
    book = book_of_form(Form(language="cantonese"))
    assert book is rhyme_book("粤语")
    finals = [book.usual_classes[char] for char in "心深今新光香月雪爱"]
    assert finals == ["am", "am", "am", "an", "ong", "oeng", "yut", "yut", "oi"]
    assert (book.class_of_ending("银行"), book.class_of_ending("流行")) == ("ong", "ang")
    assert "行" not in book.usual_classes
    assert book.named_class("阳") == book.named_class("oeng") == "oeng"
