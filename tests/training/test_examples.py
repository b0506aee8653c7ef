"""What a model is shown, in a vocabulary whose ids are the characters' own codes."""

import random
import re
from collections import Counter

import pytest

from mpengine.training.batches import NO_TARGET, Example, pack
from mpengine.training.corpus import Document
from mpengine.training.examples import (
    ExampleStream,
    Passage,
    Spelling,
    Variety,
    cut_into_passages,
)

POEM = "白日依山尽，黄河入海流。\n欲穷千里目，更上一层楼。"


def encode(text):
    return list(map(ord, text))


SPELLING = Spelling(encode, encode, start_ids=[ord("^")], end_id=ord("$"))


def shown(song, count=200, most_tokens=100, **variety):
    """For each example: all that the model reads, and what it is taught to write."""
    stream = ExampleStream([Passage(song)], SPELLING, Variety(**variety), most_tokens, seed=0)
    for example in stream.take(0, count):
        taught = [target for target in example.targets if target != NO_TARGET]
        yield "".join(map(chr, example.tokens)), "".join(map(chr, taught))


def test_the_model_is_taught_the_song_and_never_a_header_or_a_preview():
    song = Document(POEM, title="登鹳雀楼", tune="五绝")
    readings = set()
    for read, taught in shown(song, themes=0.5, gaps=0.5):
        assert taught.removeprefix("\n") == POEM + "$"
        assert re.sub("〖.*?〗", "", read).endswith(f"五绝\n{POEM}")
        readings.add(read)
    assert len(readings) > 50


def test_keywords_are_the_songs_own_words_and_a_titles_come_first():
    for read, _ in shown(Document(POEM, title="咏黄河"), themes=1):
        title, keywords = re.fullmatch(r"\^《(.+)》〔(.+)〕", read.partition("\n")[0]).groups()
        assert title in ("咏黄河", "黄河")
        assert keywords.startswith("黄河")
        assert all(keyword in POEM for keyword in keywords.split("、"))


def test_a_preview_shows_the_text_that_follows_it_with_blanks():
    previews = 0
    for read, _ in shown(Document(f"[副歌]\n{POEM}"), gaps=1):
        assert read.startswith("^[副歌]\n")
        for preview in re.finditer("〖(.*?)〗", read):
            following = re.sub("〖.*?〗", "", read[preview.end() :]).replace("。\n", "，")
            assert "□" in preview[1].split("，")[0]
            assert re.match(preview[1].replace("□", r"\w"), following)
            previews += 1
    assert previews > 100


def test_a_tunes_bare_name_is_followed_by_a_line_break_and_is_sometimes_left_out():
    assert set(shown(Document(POEM, tune="浣溪沙"))) == {
        (f"^浣溪沙\n{POEM}", f"\n{POEM}$"),
        (f"^{POEM}", f"{POEM}$"),
    }


def test_a_run_of_songs_fills_the_greatest_length():
    ((read, _),) = shown(Document(POEM), count=1, runs=1)
    assert read == (f"^{POEM}" * 4)[:100]


@pytest.mark.parametrize("seed", range(20))
def test_a_long_text_is_cut_into_passages_that_fit_and_lose_nothing(seed):
    rng = random.Random(seed)
    text = "\n".join("字" * rng.choice([0, 3, 9, 40, 200]) for _ in range(30)) + "完"
    most_tokens = rng.randint(8, 120)
    passages = cut_into_passages(Document(text), SPELLING, most_tokens)
    assert "".join(passage.song.text for passage in passages) == text
    assert all(0 < len(passage.song.text) < most_tokens for passage in passages)
    assert [passage.is_last for passage in passages] == [False] * (len(passages) - 1) + [True]


def test_an_epoch_shows_each_song_as_often_as_it_asks_in_a_new_order():
    repeats = {"甲": 1, "乙": 3, "丙": 0.5, "丁": 2.5}
    passages = [Passage(Document(text, repeats=count)) for text, count in repeats.items()]
    stream = ExampleStream(passages, SPELLING, Variety(), 100, seed=3)
    epochs = ["".join(chr(x.tokens[1]) for x in stream.take(7 * n, 7)) for n in range(50)]
    assert len(set(epochs)) > 40
    for counts in map(Counter, epochs):
        assert all(abs(counts[text] - count) <= 0.5 for text, count in repeats.items())
    assert stream.take(10, 5) == stream.take(0, 15)[10:]


@pytest.mark.parametrize("seed", range(20))
def test_packing_gives_every_replica_as_many_passes_and_every_example_one_place(seed):
    rng = random.Random(seed)
    lengths = [rng.randint(1, 90) for _ in range(rng.randint(1, 40))]
    examples = [Example([n] * length, [n] * length) for n, length in enumerate(lengths)]
    most_rows = rng.randint(1, 500)
    shares = pack(examples, most_rows, replicas=rng.randint(1, 4))
    assert len(set(map(len, shares))) == 1
    passes = [micro_batch for share in shares for micro_batch in share]
    targets = Counter(target for micro_batch in passes for target in micro_batch.targets)
    del targets[NO_TARGET]
    assert targets == dict(enumerate(lengths))
    assert all(sum(x.lengths) == len(x.tokens) > 0 for x in passes)
    assert all(x.target_count <= most_rows + max(lengths) for x in passes)
