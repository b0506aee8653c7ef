import random

import pytest

from mpengine import Form
from mpengine.lyrics.copying import RUN_LENGTH, CopyGuard, copied_runs

SONG = "长亭外，古道边，\n芳草碧连天。\n晚风拂柳笛声残，\n夕阳山外山。"


def test_punctuation_line_breaks_and_script_hide_no_copy():
    runs = copied_runs(Form(avoid_copying=SONG))
    assert runs.first_in("古道邊芳！草 碧\n連") == "古道边芳草碧连"
    assert runs.first_in("古道边芳草碧海") is None
    assert runs.next_characters(runs.after("", "晚風，拂柳\n笛聲")) == {"残", "殘"}


def test_the_song_to_imitate_is_avoided_in_the_order_sung_and_without_its_labels():
    song = "[00:09.00]女：芳草碧连天\n[00:01.00]男：长亭外古道边\n[00:00.00]作词：某甲某乙某丙"
    runs = copied_runs(Form(like=song, avoid_copying="晚风拂柳笛声残"))
    assert runs.first_in("古道边芳草碧连")
    assert runs.first_in("晚风拂柳笛声残")
    assert not runs.first_in("作词某甲某乙某丙")


def test_a_run_does_not_cross_from_one_song_into_the_next():
    runs = copied_runs(Form(avoid_copying=["长亭外古道边", "芳草碧连天", "", "ab"]))
    assert runs.first_in("长亭外古道边芳草碧连天") is None


def test_a_form_with_no_songs_avoids_nothing():
    assert copied_runs(Form(line_lengths=5)) is None
    assert copied_runs(Form(avoid_copying="no Han here")).first_in(SONG) is None


@pytest.mark.parametrize("seed", range(4))
def test_exactly_the_texts_that_would_copy_are_banned(seed):
    draw = random.Random(seed)
    alphabet = "山水云"

    def text(length):
        return "".join(draw.choices(alphabet, k=length))

    songs = [text(draw.randrange(80)) for _ in range(4)]

    def copies(written):
        pieces = (written[start : start + RUN_LENGTH] for start in range(len(written)))
        return any(len(piece) == RUN_LENGTH and piece in song for piece in pieces for song in songs)

    runs = copied_runs(Form(avoid_copying=songs))
    tokens = [text(draw.randint(1, 9)) for _ in range(150)]
    guard = CopyGuard(runs, [token.replace("云", "雲") + "，" for token in tokens])
    for _ in range(40):
        tail = runs.after("", text(draw.randrange(9)))
        expected = [index for index, token in enumerate(tokens) if copies(tail + token)]
        assert guard.banned(tail) == expected
        fixed = text(draw.randrange(7))
        completing = {char for char in alphabet if copies(tail + char + fixed)}
        assert runs.next_characters(tail, fixed) & set(alphabet) == completing
