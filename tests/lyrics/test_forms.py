import random
from collections import Counter
from contextlib import ExitStack
from itertools import islice

import pytest

from mpengine import Engine, Form, InputError, SamplingParams
from tests.lyrics.cases import CORPUS, HAN, WORDS, random_case
from tests.lyrics.checker import check, rhyme_of
from tests.support import (
    byte_tokenizer,
    character_tokenizer,
    random_model,
    save_cpm_vocabulary,
    save_model,
)


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    folders = {
        name: tmp_path_factory.mktemp(name) for name in ("characters", "bytes", "cpm", "bert")
    }
    save_model(folders["characters"], character_tokenizer("\n，。a1" + HAN))
    save_model(folders["bytes"], byte_tokenizer(CORPUS, 420))
    save_cpm_vocabulary(folders["cpm"], CORPUS, 300)
    tokens = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "，",
        "la",
        *HAN,
        *(f"##{c}" for c in HAN[:30]),
    ]
    (folders["bert"] / "vocab.txt").write_text("\n".join(tokens))
    for name in ("cpm", "bert"):
        random_model(320).save_pretrained(folders[name])
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(Engine(folder, model_parallel=2 if name == "cpm" else 1))
            for name, folder in (folders | {"bundled": None}).items()
        }


@pytest.mark.parametrize("name", ["bundled", "characters", "bytes", "cpm", "bert"])
def test_every_output_meets_its_random_form(engines, name):
    rng, cases = random.Random(name), []
    for seed in range(500):
        form, expected = random_case(rng)
        search = rng.choice(
            [{}] * 5
            + [
                {"top_k": 3, "no_repeat_ngram_size": 2},
                {"temperature": 0},
                {"num_beams": 3},
                {"top_k": 3, "penalty_alpha": 0.5},
            ]
        )
        form = form.replace(line_candidates=rng.choice([1, 1, 3])) if not search else form
        by_lines = {"prompt_format": "lines"} if name in ("cpm", "bert") and seed % 2 else {}
        params = SamplingParams(form=form, seed=seed, **search, **by_lines)
        cases.append(
            (
                engines[name].submit(rng.choice(["春风", "明月，", "江山\n", "花" * 90]), params),
                expected,
            )
        )
    for request, expected in cases:
        [result] = request.results()
        assert result.finish_reason == "stop"
        check(result.text, *expected)
    assert engines[name].cache_blocks_used == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("春风\n明月光", {"lengths": [2, 2]}),
        ("花\n月", {"scheme": "AA"}),
        ("花\n花", {"scheme": "AA"}),
        ("花\n家", {"scheme": "AB"}),
        ("春a", {}),
        ("春风", {"ban": ["春风"]}),
    ],
)
def test_the_checker_can_fail(text, expected):
    with pytest.raises(AssertionError):
        check(text, **expected)


def test_an_endless_form_repeats_as_stanzas_past_the_window(engines):
    form = Form(line_lengths="5,7", rhyme_scheme="AAxA", acrostic="春花秋月")
    pieces = engines["cpm"].stream("江山", SamplingParams(form=form, max_new_tokens=-1, seed=1))
    stanzas = "".join(islice(pieces, 900)).split("\n\n")[:-1]
    assert len(set(stanzas)) > 20
    for stanza in stanzas:
        check(stanza, [5, 7, 5, 7], "AAxA", acrostic="春花秋月")


def test_a_song_lends_its_lengths_and_rhymes(engines):
    song = "[ti:静夜思]\r\n作词：李白\r\n[00:09.00]举头望明月　低头思故乡\r\n"
    song += "[00:01.50]床前看月光，疑是地上的霜。\r\n[副歌]"
    [result] = engines["characters"].generate(["春"], SamplingParams(form=Form(like=song)))
    check(
        result.text.replace("[副歌]", "#"), scheme="AAxA", template="_____ ______\n\n#\n_____ _____"
    )


def test_a_rewritten_line_rhymes_with_the_lines_kept(engines):
    form = Form(template="春风过江城，\n＿ ＿ ＿ ＿ ＿。\n月下人独行", rhyme_scheme="xAA")
    for result in engines["bytes"].generate(["春"], SamplingParams(form=form, num_samples=9)):
        check(result.text, template="春风过江城，\n_____。\n月下人独行")
        assert rhyme_of(result.text[11]) == "中东"  # 行 as in 独行


@pytest.mark.parametrize("name", ["bundled", "bytes", "cpm"])
@pytest.mark.parametrize(
    "form",
    [Form(structure="short"), Form(template="白云__，\n___春风。"), Form(ban_words="花")],
    ids=["chorus", "fixed ending", "free text"],
)
def test_beams_give_different_texts_however_the_fixed_words_are_spelled(engines, name, form):
    length = {} if form.has_lines else {"max_new_tokens": 8, "min_new_tokens": 8}
    params = SamplingParams(form=form, num_beams=3, num_samples=3, seed=0, **length)
    for prompt in ("春风", "明月", "江山"):
        results = engines[name].generate([prompt], params)
        assert "dead_end" not in [result.finish_reason for result in results]
        assert len({result.text for result in results}) == 3


def test_a_byte_vocabulary_writes_any_character(engines):
    [result] = engines["bytes"].generate(
        ["春"], SamplingParams(form=Form(acrostic="𠮷龘", line_lengths=3))
    )
    assert [line[0] for line in result.text.split()] == ["𠮷", "龘"]


@pytest.mark.parametrize("rhyme", ["江阳", "江阳辙", "ang", "UANG", "光"])
def test_a_rhyme_is_named_by_class_final_or_example(engines, rhyme):
    [result] = engines["characters"].generate(["春"], SamplingParams(form=Form(rhyme=rhyme)))
    check(result.text, scheme="AAAA", rhyme="江阳")


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"acrostic": "abc"}, "Han characters only"),
        ({"line_lengths": [5, 5, 5], "rhyme_scheme": "AB"}, "rhyme_scheme has 2 entries"),
        ({"line_lengths": [3], "include_words": ["烟雨楼台"]}, "烟雨楼台 do not fit"),
        ({"include_words": ["春风"], "ban_words": ["风"]}, "banned word 风"),
        ({"rhyme_scheme": "A" * 30}, "too few rhyming"),
        ({"rhyme_scheme": "ABCDEFGHIJKLMN"}, "too few rhyming"),
        ({"tune": "五绝", "acrostic": "春江花月夜"}, "5 characters, for 4 lines"),
        ({"tune": "五绝", "line_lengths": 7}, "line_lengths asks for"),
        ({"tune": "五绝", "template": "___，___"}, "template's lines have"),
        ({"tune": "五绝", "rhyme_scheme": "AABB"}, "does not rhyme as"),
        ({"tune": "五绝", "rhyme": "月"}, "too few rhyming characters for this form in 六月"),
        ({"tune": "五绝", "like": "春风"}, "do not go with"),
        ({"template": "春__", "acrostic": "秋"}, "opens line 1"),
        ({"template": "春风"}, "no _ to fill"),
        ({"template": "___", "line_lengths": [4]}, "lengths"),
        ({"like": "la la"}, "no Han"),
        ({"rhyme": "xyz"}, "no final"),
        ({"rhyme_scheme": "x" * 1001}, "1000 letters"),
        ({"line_lengths": [0]}, "line_lengths"),
        ({"line_candidates": 4}, "needs a form with lines"),
    ],
)
def test_an_impossible_form_is_refused_by_name(engines, form, cause):
    with pytest.raises(InputError, match=cause):
        engines["characters"].submit("春", SamplingParams(form=Form(**form)))


@pytest.mark.parametrize("name", ["characters", "bytes", "cpm", "bert"])
@pytest.mark.parametrize(
    "shape", [{}, {"line_lengths": [9] * 12, "line_candidates": 1}], ids=["free", "form"]
)
def test_the_models_favourite_words_can_be_banned(engines, name, shape):
    params = SamplingParams(temperature=0, max_new_tokens=200, ignore_eos=True, form=Form(**shape))
    banned = []
    for size in (2, 3, 2, 1, 2, 3, 2, 2):
        text = (
            engines[name]
            .generate(["春风"], params.replace(form=Form(**shape, ban_words=banned)))[0]
            .text
        )
        assert not any(word in text for word in banned)
        words = Counter(text[i : i + size] for i in range(len(text) - size))
        banned += [word for word, _ in words.most_common() if word.isalnum()][:2]
    assert len(banned) >= 4


def test_a_ban_looks_ahead_to_the_templates_own_characters(engines):
    allowed = {"春", "秋"}
    form = Form(
        template="_风，" * 6, ban_words=[char + "风" for char in HAN[:-4] if char not in allowed]
    )
    [result] = engines["cpm"].generate(["春"], SamplingParams(form=form))
    assert set(result.text[::3]) <= allowed | set(HAN[-4:])


@pytest.mark.parametrize("repeats", [0, 2])
@pytest.mark.parametrize("shape", [{}, {"line_lengths": [2]}, {"template": "_风"}], ids=str)
def test_a_line_comes_back_no_more_than_allowed(engines, repeats, shape):
    def most_common(**limit):
        params = SamplingParams(
            temperature=0, max_new_tokens=1500, ignore_eos=True, form=Form(**shape, **limit)
        )
        text = engines["bundled"].generate(["春风"], params)[0].text
        return max(Counter(text.replace("，", " ").replace("。", " ").split()[:-1]).values())

    assert most_common(max_line_repeats=repeats) == repeats + 1 < most_common()


def test_a_long_form_finds_the_only_line_with_room_for_a_word(engines):
    lengths = [3] * 150 + [4] + [3] * 49
    form = Form(line_lengths=lengths, include_words=["烟雨楼台", *WORDS[:5]], line_candidates=1)
    [result] = engines["characters"].generate("", SamplingParams(form=form, seed=1))
    lines = result.text.split("\n")
    assert list(map(len, lines)) == lengths
    assert lines[150] == "烟雨楼台"
    assert all(word in result.text for word in form.include_words)


def test_a_repeating_form_that_uses_up_its_lines_reports_a_dead_end(engines):
    form = Form(template="春风_", rhyme="江阳", max_line_repeats=0)
    [result] = engines["characters"].generate("", SamplingParams(form=form, max_new_tokens=-1))
    assert result.finish_reason == "dead_end"
    assert sorted(result.text.split()[:-1]) == sorted(
        "春风" + char for char in "江光香霜阳窗乡忘凉茫方黄"
    )
