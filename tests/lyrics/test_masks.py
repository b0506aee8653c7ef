"""The masks of vocabularies whose tokens do not line up with characters or lines."""

import random
import re

import numpy as np
import pytest

from mpengine import Form
from mpengine.kernels.masks import mask_holds
from tests.lyrics.cases import HAN, WORDS, random_case
from tests.lyrics.checker import check
from tests.lyrics.vocabularies import each

STRADDLES = re.compile(rb"[\xe4-\xe9]?[\x80-\xbf]+[\xe4-\xe9][\x80-\xbf]*").match


class AwkwardModel:
    """Chooses at random, but prefers tokens that are anything but whole Han characters."""

    def __init__(self, vocabulary):
        self.random = random.Random(0)
        self.tokens = []
        pieces = [vocabulary.tokenizer.piece(token) for token in range(vocabulary.rows)]
        texts = [piece.decode(errors="replace") for piece in pieces]
        self.is_mixed = np.array([not re.fullmatch("[一-鿿]+", text) for text in texts])
        straddles = np.array([bool(STRADDLES(piece)) for piece in pieces])
        self.straddles = straddles & self.is_mixed

    def choose(self, allowed):
        preferred = allowed[self.random.choice([self.is_mixed, self.straddles])[allowed]]
        is_awkward = len(preferred) and self.random.random() < 0.7
        self.tokens.append(int(self.random.choice(preferred if is_awkward else allowed)))
        return self.tokens[-1]


@each("qwen", "byte_pairs", "pieces")
def test_every_way_through_the_masks_meets_the_form(vocabulary):
    model = AwkwardModel(vocabulary)
    for seed in range(150):
        form, expected = random_case(model.random)
        text, is_stuck = vocabulary.walk(vocabulary.start(form, seed), model.choose)
        assert not is_stuck
        check(text, *expected)
    assert model.straddles[model.tokens].sum() > 100 or not model.straddles.any()


@each("qwen", "byte_pairs")
def test_a_ban_holds_wherever_the_tokens_cut_it(vocabulary):
    model = AwkwardModel(vocabulary)
    for _ in range(25):
        model.tokens.clear()
        text, _ = vocabulary.walk(vocabulary.start(Form(line_lengths=4)), model.choose)
        for ban in (*text, text[:2], text[1:3], text[2:], text[1:]):
            for template in ("____", "___" + text[3]):
                if ban not in template:
                    constraint = vocabulary.start(Form(template=template, ban_words=[ban]))
                    assert vocabulary.follow(constraint, model.tokens) is None


@each("qwen", "byte_pairs", "pieces")
@pytest.mark.parametrize("mark", ["\n", "，", "，\n", "。\n", "。\n\n"])
def test_a_model_can_write_a_text_in_its_own_tokens(vocabulary, mark):
    if mark == "。\n\n" and vocabulary.tokenizer.adds_prefix_space:
        mark = "。"  # a blank line is only allowed as part of the mark's token
    rng = random.Random(mark)
    for _ in range(40):
        lines = ["".join(rng.choices([*WORDS, *HAN, "在", "请"], k=4)) for _ in range(3)]
        tokens = vocabulary.tokenizer.encode(mark.join(lines) + "\n")
        template = "\n".join("".join(rng.choice([c, "_"]) for c in line[1:]) for line in lines)
        template = "_" + template.replace("\n", "\n_")
        for form in (Form(line_lengths=list(map(len, lines))), Form(template=template)):
            constraint, output = vocabulary.follow(vocabulary.start(form), tokens)
            assert constraint.is_finished
            assert output == "\n".join(lines)


@each("qwen", "byte_pairs")
@pytest.mark.parametrize("form", [Form(line_lengths=[2, 2]), Form(template="__。\n__")])
def test_a_mark_and_its_line_break_may_be_one_token(vocabulary, form):
    [line_end] = vocabulary.tokenizer.encode("。\n")
    tokens = [*vocabulary.tokenizer.encode("明月"), line_end]
    constraint, _ = vocabulary.follow(vocabulary.start(form), tokens)
    assert constraint.lines_written == 1
    assert not mask_holds(constraint.allowed(), vocabulary.tokenizer.encode("\n")[0])


def test_a_mark_joined_to_a_word_must_fit_the_next_line(qwen):
    tokens = qwen.tokenizer.encode("明月，在")
    assert qwen.tokenizer.piece(tokens[-1]).decode() == "，在"
    assert qwen.follow(qwen.start(Form(template="__，在_")), tokens)[1] == "明月，在"
    for form in (
        Form(template="__，有_"),
        Form(template="__，"),
        Form(template="__，__", ban_words="在"),
    ):
        assert qwen.follow(qwen.start(form), tokens) is None


@each("qwen", "byte_pairs", "pieces")
def test_a_reply_starts_with_the_form_itself(vocabulary):
    allowed = vocabulary.allowed(vocabulary.start(Form(line_lengths=5)))
    openings = {vocabulary.tokenizer.piece(int(token))[:1] for token in allowed}
    space = {b" "} if vocabulary.tokenizer.adds_prefix_space else set()
    assert openings == {bytes([byte]) for byte in range(0xE4, 0xEA)} | space


@each("qwen", "byte_pairs", "pieces")
def test_a_rare_character_is_written_where_the_form_fixes_it(vocabulary):
    form = Form(acrostic="𠮷〇𬭚", line_lengths=2)
    for choose in (min, max):
        text, _ = vocabulary.walk(vocabulary.start(form), choose)
        assert text[::3] == "𠮷〇𬭚"
