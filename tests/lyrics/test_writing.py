"""Tunes and songs, written by random walks through the masks, and judged by other code."""

import random
import re
from collections import Counter

import pytest
from ToJyutping import get_jyutping_list

import mpengine
from mpengine import Form
from mpengine.lyrics.rhyme import rhyme_book
from mpengine.lyrics.verse import list_tunes
from tests.lyrics.cases import HAN, WORDS
from tests.lyrics.checker import check, rhyme_of
from tests.lyrics.vocabularies import EVERYDAY, each

ALL_KINDS = ("everyday", "word_pieces", "byte_pairs", "pieces")
# With echoes of each kind, changing and crossing rhymes, 入 rhymes, and the most characters.
HARD_TUNES = "如梦令 忆秦娥 钗头凤 调笑令 西江月 菩萨蛮 定风波 满江红 莺啼序 七律 五绝".split()  # noqa: SIM905
COUPLETS = ["春风得意马蹄疾", "风声雨声读书声，声声入耳", "处处青山处处柳", "海水朝朝朝朝朝朝朝落"]
SONG = "[主歌]\n长亭外 古道边\n芳草碧连天" + "\n\n[副歌]\n天之涯 地之角\n知交半零落" * 2


def phrases(text):
    return re.findall("[一-鿿]+", re.sub(r"\[.*\]", "", text))


def faults(text, form):
    return [finding.message for finding in mpengine.check(text, form).faults]


def test_every_tune_is_written_without_a_fault(everyday):
    for seed, tune in enumerate(list_tunes()):
        form = Form(tune=tune["name"], line_candidates=1)
        assert faults(everyday.write(form, seed), form) == [], tune["name"]


@each("word_pieces", "byte_pairs", "pieces", "qwen")
def test_tokens_of_any_size_keep_to_a_tune_or_a_couplet(vocabulary):
    asked = [{"tune": name} for name in HARD_TUNES] + [{"couplet": line} for line in COUPLETS]
    for seed, options in enumerate(asked):
        form = Form(**options, line_candidates=1)
        assert faults(vocabulary.write(form, seed), form) == [], options


def crossed_options(rng, tune, vocabulary):
    """Options that a tune can always meet without a fault."""
    options = {"rhyme_book": rng.choice([None, None, "中华新韵", "词林正韵"])}
    if rng.random() < 0.4:
        poem = vocabulary.write(tune.replace(**options))
        options["template"] = re.sub("[一-鿿]", lambda char: rng.choice([char[0], "_", "_"]), poem)
    else:
        options["include_words"] = rng.sample(WORDS[:5], rng.randint(0, 2))
        options["ban_words"] = ["".join(rng.sample(HAN[12:40], 2)), *rng.sample("愁泪酒情", 2)]
    options["max_line_repeats"] = rng.choice([None, 0])
    options["avoid_copying"] = rng.choice([None, SONG])
    options["script"] = rng.choice([None, "simplified", "traditional"])
    return options


@each(*ALL_KINDS)
def test_a_tune_combines_with_the_other_options(vocabulary, everyday):
    rng = random.Random(0)
    for seed in range(25):
        tune = Form(tune=rng.choice(HARD_TUNES[:7] + HARD_TUNES[9:]), line_candidates=1)
        options = crossed_options(rng, tune, everyday)
        form = tune.replace(**options)
        text = vocabulary.write(form, seed)
        assert faults(text, form) == [], (text, options)


@each("everyday", "byte_pairs")
def test_a_poem_repeats_no_character_and_uses_no_rare_one(vocabulary):
    common = set(rhyme_book("平水韵").ranked_characters()[:4000])
    for seed in range(20):
        form = Form(tune="七律", include_words="明月", script="simplified", line_candidates=1)
        text = "".join(phrases(re.sub(r"(.)\1", r"\1", vocabulary.write(form, seed))))
        assert len(set(text)) == len(text)
        assert set(text) <= common


def test_a_character_may_be_doubled_in_a_poem_but_not_in_a_couplet(everyday):
    for form, may_double in [(Form(tune="五绝"), True), (Form(couplet="一去二三里"), False)]:
        start = everyday.start(form.replace(line_candidates=1))
        assert bool(everyday.follow(start, everyday.tokenizer.encode("萧萧"))) == may_double
        assert not everyday.follow(start, everyday.tokenizer.encode("萧萧萧"))


def test_a_repeat_in_verse_cannot_spell_a_banned_word(everyday):
    form = Form(couplet="处处青山", line_candidates=1)
    tokens = everyday.tokenizer.encode("年年")
    assert everyday.follow(everyday.start(form), tokens)
    assert not everyday.follow(everyday.start(form.replace(ban_words="年年")), tokens[:1])


def test_a_song_may_use_a_character_again(everyday):
    tokens = everyday.tokenizer.encode("天外天")
    assert everyday.follow(everyday.start(Form(like="长亭外")), tokens)


def test_the_seed_chooses_among_a_forms_equal_variants(everyday):
    form = Form(tune="七绝")
    variants = {mpengine.check(everyday.write(form, seed), form).variant for seed in range(20)}
    assert len(variants) == 4


@pytest.mark.parametrize(("line", "variant"), [("_风___云_", "平起"), ("_月___雨_", "仄起")])
def test_the_variant_suits_the_users_characters(everyday, line, variant):
    form = Form(tune="七绝", template=line + "，_______。_______，_______。")
    for seed in range(8):
        report = mpengine.check(everyday.write(form, seed), form)
        assert report.passed
        assert report.variant.startswith(variant)


@each(*ALL_KINDS)
def test_the_users_characters_stand_even_where_they_break_the_tune(vocabulary):
    template = "月月月月月，_____。\n_风_风_，____落。"
    text = vocabulary.write(Form(tune="五绝", template=template, ban_words="落"))
    assert re.fullmatch(template.replace("_", "."), text)


def test_a_famous_poem_is_a_template_whatever_its_mandarin_rhymes(everyday):
    template = "少小离家老大回，乡音无改鬓毛衰。儿童相见不相识，_______。"
    text = everyday.write(Form(template=template, rhyme_scheme="AAxA"))
    assert text[:24] == template[:24]
    assert rhyme_of(text[-2]) in ("灰堆", "怀来")
    assert rhyme_book("平水韵").class_of_ending(
        everyday.write(Form(template=template, tune="七绝"))[:-1]
    ) == "十灰"  # fmt: skip


@each(*ALL_KINDS)
def test_a_song_keeps_its_stanzas_and_its_chorus_whatever_the_limit_on_repeats(vocabulary):
    for seed in range(5):
        text = vocabulary.write(Form(like=SONG, max_line_repeats=0), seed)
        shape = re.sub(r"(?m)^[^\[].*", lambda row: re.sub("[一-鿿]", ".", row[0]), SONG)
        assert re.fullmatch(shape.replace("[", r"\["), text)
        lines = phrases(text)
        assert lines[3:6] == lines[6:]
        assert len(set(lines)) == 6
        assert rhyme_of(lines[1][-1]) == rhyme_of(lines[2][-1])


def test_line_options_override_the_parts_of_a_song(everyday):
    lines = phrases(everyday.write(Form(like=SONG, line_lengths=4, rhyme_scheme="A")))
    check("\n".join(lines[:6]), [4] * 6, "AAAAAA")
    assert lines[3:6] == lines[6:]
    acrostic = EVERYDAY[:10]
    lines = phrases(everyday.write(Form(like=SONG, acrostic=acrostic)))
    check("\n".join(lines), [3, 3, 5] * 6, acrostic=acrostic)


def test_a_heading_with_no_lines_repeats_its_section_blanks_and_all(everyday):
    text = everyday.write(Form(template="[副歌]\n春__\n____\n\n[主歌]\n___\n\n[副歌]"))
    chorus, verse, again = text.split("\n\n")
    assert again == chorus
    assert re.fullmatch(r"\[副歌]\n春..\n....", chorus)
    assert re.fullmatch(r"\[主歌]\n...", verse)


def test_a_blank_copies_its_echo_if_the_user_has_fixed_that(everyday):
    template = "___ ___\n_____\n___ ___\n_____\n风又起 ___\n_____"
    assert phrases(everyday.write(Form(like=SONG, template=template)))[3] == "风又起"


@each(*ALL_KINDS)
def test_a_double_rhyme_matches_the_last_two_syllables(vocabulary):
    for seed in range(5):
        form = Form(line_lengths=5, rhyme_scheme="ABAB", rhyme_depth=2)
        lines = vocabulary.write(form, seed).split()
        endings = [list(map(rhyme_of, line[-2:])) for line in lines]
        assert endings[:2] == endings[2:]
    given = vocabulary.write(Form(template="___故乡\n_____", rhyme_depth=2))
    assert list(map(rhyme_of, given[-2:])) == ["姑苏", "江阳"]


def test_cantonese_rhymes_by_its_own_finals(everyday):
    text = everyday.write(Form(line_lengths=[3] * 6, rhyme="心", language="cantonese"))
    readings = [get_jyutping_list(line[-1])[0][1] for line in text.split()]
    assert all(re.fullmatch(r"[^a]*am\d", reading) for reading in readings), readings


@each("everyday", "word_pieces", "byte_pairs")
@pytest.mark.parametrize("rhymes", [{}, {"rhyme_scheme": "A", "rhyme_depth": 2}], ids=str)
def test_sung_tones_leave_each_line_a_way_to_its_rhyme(vocabulary, rhymes):
    form = Form(tones="02433 33420 2240 0034 43320", **rhymes)
    for seed in range(5):
        assert faults(vocabulary.write(form, seed), form) == []


@each("word_pieces", "byte_pairs", "qwen")
@pytest.mark.parametrize(
    ("shape", "text"),
    [
        ({}, "春风明月，江山梅花"),
        ({"line_lengths": [4, 4]}, "春风明月，江山梅花"),
        ({"template": "______，花_"}, "风明月江山梅"),
        ({"template": "春_明月，江山梅花"}, "春风"),
    ],
    ids=["free", "lines", "before fixed text", "amid fixed text"],
)
def test_no_tokenization_copies_seven_characters(vocabulary, shape, text):
    source = "春风明月江山梅花"
    spellings = vocabulary.tokenizer.encode(text)
    by_character = [token for char in text for token in vocabulary.tokenizer.encode(char)]
    free = vocabulary.start(Form(**shape, ban_words="愁"))
    guarded = vocabulary.start(Form(**shape, avoid_copying=source))
    assert vocabulary.follow(free, spellings)
    assert not vocabulary.follow(guarded, spellings)
    assert not vocabulary.follow(guarded, by_character)


@each("byte_pairs", "pieces")
def test_free_text_cannot_copy_a_byte_at_a_time(vocabulary):
    token_of = {vocabulary.tokenizer.piece(token): token for token in range(vocabulary.rows)}
    tokens = [token_of[bytes([byte])] for byte in "長亭外，古道邊。芳".encode()]
    start = vocabulary.start(Form(avoid_copying=SONG))
    assert vocabulary.follow(start, tokens[:-3])
    assert not vocabulary.follow(start, tokens)


def test_the_song_to_imitate_is_never_copied(everyday):
    start = everyday.start(Form(like="长亭外 古道边\n芳草碧连天"))
    assert everyday.follow(start, everyday.tokenizer.encode("长亭外，古道边，青"))
    assert not everyday.follow(start, everyday.tokenizer.encode("长亭外，古道边，芳"))


@pytest.mark.parametrize(("name", "read_as"), [("玥雲", "月云"), ("風龘", "风达")])
def test_the_model_reads_the_nearest_character_and_the_user_sees_their_own(everyday, name, read_as):
    constraint = everyday.start(Form(acrostic=name, line_lengths=1))
    tokens = everyday.tokenizer.encode(f"{read_as[0]}，{read_as[1]}，")
    assert everyday.follow(constraint, tokens)[1] == "\n".join(name)


def test_a_stand_in_is_not_what_a_ban_or_a_rhyme_looks_at(everyday):
    form = Form(template="_玥_", ban_words="明玥,玥光,秋月")
    for text, is_allowed in [("明月下", False), ("新月光", False), ("秋月下", True)]:
        followed = everyday.follow(everyday.start(form), everyday.tokenizer.encode(text))
        assert bool(followed) == is_allowed


@each("word_pieces", "byte_pairs")
@pytest.mark.parametrize("shape", [{}, {"line_lengths": 4}], ids=str)
@pytest.mark.parametrize("ban", ["東風", "东风"])
def test_a_ban_holds_in_both_scripts(vocabulary, shape, ban):
    start = vocabulary.start(Form(**shape, ban_words=ban))
    assert vocabulary.follow(start, vocabulary.tokenizer.encode("東雲"))
    for text in ("东风", "東風", "東风", "东風"):
        assert not vocabulary.follow(start, vocabulary.tokenizer.encode(text))


@pytest.mark.parametrize(
    ("options", "written", "shown"),
    [
        ({"line_lengths": 4, "script": "traditional"}, "发丝发现，", "髮絲發現"),
        ({"template": "東__，"}, "东风里，", "東風裏，"),
        ({"template": "云里__", "script": "traditional"}, "云里东风，", "云里東風"),
        ({"script": "traditional"}, "发丝，发现。", "髮絲，發現。"),
    ],
)
def test_the_output_is_in_the_script_asked_for(everyday, options, written, shown):
    constraint = everyday.start(Form(**options))
    assert everyday.follow(constraint, everyday.tokenizer.encode(written))[1] == shown


def test_a_rhyme_is_not_offered_if_its_traditional_form_would_not_rhyme(everyday):
    form = Form(line_lengths=1, rhyme="纸", rhyme_book="平水韵")
    tokens = everyday.tokenizer.encode("几")  # 几 is in 四纸, and 幾 in 五尾
    assert everyday.follow(everyday.start(form), tokens)
    assert not everyday.follow(everyday.start(form.replace(script="traditional")), tokens)


def test_a_word_goes_where_its_usual_reading_fits_the_melody(everyday):
    form = Form(tones="3333 3302 3333", include_words="明月")
    assert {everyday.write(form, seed).split()[1][2:] for seed in range(5)} == {"明月"}


def test_a_simplified_input_gets_a_simplified_output(byte_pairs):
    constraint = byte_pairs.start(Form(template="乡____"))
    assert (
        byte_pairs.follow(constraint, byte_pairs.tokenizer.encode("乡東風乾坤"))[1] == "乡东风乾坤"
    )


def test_the_rhymes_of_a_long_song_give_way_where_a_given_scheme_is_refused(characters):
    song = "\n".join(char + "光" for char in HAN[:20])
    assert Counter(map(len, characters.write(Form(like=song)).split())) == {2: 20}
    with pytest.raises(mpengine.InputError, match="too few rhyming"):
        characters.start(Form(like=song, rhyme_scheme="A"))
