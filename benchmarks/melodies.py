"""How often tones go against a tune, with the constraint and without, and what a whole song costs.

    python -m benchmarks.melodies [--model MODEL] [--melodies 40] [--first 200] [--seed 0]

The melodies are Chinese folk songs from the Essen collection in music21's corpus. The words and
their notes are read back from our MIDI by mido. Cantonese readings are pycantonese's, and
Mandarin's are g2pM's: mpengine uses none of the three.
"""

import argparse
import io
import statistics
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import mido
import pycantonese
from g2pM import G2pM
from music21 import converter, corpus
from music21.musicxml.m21ToXml import GeneralObjectExporter
from opencc import OpenCC

from benchmarks.tables import markdown_table
from mpengine import Engine, Form, SamplingParams, render
from mpengine.lyrics.songs import song_patterns

CANTONESE_HEIGHTS = {"4": 0, "6": 1, "3": 2, "5": 2, "1": 3, "2": 3}
MANDARIN_HEIGHTS = {"3": 0, "2": 1, "1": 2, "4": 2}
LEAST_INTERVAL = {"cantonese": 1, "mandarin": 3}  # semitones
TIMED_ROUNDS = 5

Heights = list[int | None]  # None for a neutral tone, or a character that the library lacks


class SungNote(NamedTuple):
    pitch: int
    follows_rest: bool  # of a beat or more
    has_syllable: bool


def folk_songs(first: int, count: int) -> Iterator[bytes]:
    collection = Path(str(corpus.getWork("essenFolksong/han2"))).read_text(errors="replace")
    for tune in collection.split("\nX:")[first : first + count]:
        yield GeneralObjectExporter(converter.parseData("X:" + tune, format="abc")).parse()


def cantonese_reader() -> Callable[[str], Heights]:
    traditional = OpenCC("s2hk")

    def read(line: str) -> Heights:
        heights: Heights = []
        for word, spelling in pycantonese.characters_to_jyutping(traditional.convert(line)):
            tones = [char for char in spelling or "" if char.isdigit()]
            is_known = len(tones) == len(word)
            heights += (
                [CANTONESE_HEIGHTS[tone] for tone in tones] if is_known else [None] * len(word)
            )
        return heights

    return read


def mandarin_reader() -> Callable[[str], Heights]:
    model = G2pM()

    def read(line: str) -> Heights:
        written = [spelling[-1] for spelling in model(line, char_split=True)]
        spoken = written.copy()
        for index, (tone, following) in enumerate(pairwise(written)):
            if line[index] in "一不":
                spoken[index] = "2" if following == "4" else "4"
            elif tone == following == "3":
                spoken[index] = "2"
        return [MANDARIN_HEIGHTS.get(tone) for tone in spoken]

    return read


def sung_notes(midi: bytes) -> Iterator[SungNote]:
    file = mido.MidiFile(file=io.BytesIO(midi), charset="utf-8")
    silence = 0
    has_syllable = False
    for message in file.tracks[-1]:
        silence += message.time
        if message.type == "lyrics":
            has_syllable = True
        elif message.type == "note_on":
            yield SungNote(message.note, silence >= file.ticks_per_beat, has_syllable)
            has_syllable = False
        elif message.type == "note_off":
            silence = 0


def moves_against(midi: bytes, heights: Heights, least_interval: int) -> Iterator[bool]:
    """For each move of the tune from one syllable to the next, whether the tones oppose it."""
    neighbours = pairwise(heights)
    for before, note in pairwise(sung_notes(midi)):
        if note.has_syllable:
            first, second = next(neighbours)
            interval = note.pitch - before.pitch
            counts = abs(interval) >= least_interval and not note.follows_rest
            if counts and first is not None and second is not None:
                yield (second - first) * interval < 0


def tone_rows(
    engine: Engine, melodies: list[bytes], candidates: int, first_seed: int
) -> Iterator[list[str]]:
    for language, read in (("cantonese", cantonese_reader()), ("mandarin", mandarin_reader())):
        against: dict[str, list[bool]] = {"melody": [], "lengths": []}
        for seed, melody in enumerate(melodies, first_seed):
            form = Form(melody=melody, language=language, line_candidates=candidates)
            lengths = [phrase.length for phrase in song_patterns(form)[0].phrases]
            forms = {"melody": form, "lengths": Form(line_lengths=lengths, line_candidates=1)}
            for name, asked in forms.items():
                [result] = engine.generate([""], SamplingParams(form=asked, seed=seed))
                heights = [height for line in result.text.split() for height in read(line)]
                midi = render(result.text, form, "midi")
                against[name] += moves_against(midi, heights, LEAST_INTERVAL[language])
        shares = (f"{sum(a):,} of {len(a):,} ({statistics.mean(a):.1%})" for a in against.values())
        yield [language, *shares]


def song_rows(engine: Engine, candidates: int) -> Iterator[list[str]]:
    """CPU seconds. A repeated line is written once, so the presets also show a song with none."""
    lines = ("".join(chr(0x4E00 + 40 * line + place) for place in range(7)) for line in range(40))
    songs = {
        "--structure ballad": Form(structure="ballad", line_candidates=candidates),
        "--like, 40 different lines": Form(like="\n".join(lines), line_candidates=candidates),
    }
    for name, song in songs.items():
        lengths = [phrase.length for phrase in song_patterns(song)[0].phrases]
        plain = Form(line_lengths=lengths, line_candidates=candidates)
        seconds: dict[Form, list[float]] = {song: [], plain: []}
        for seed in range(TIMED_ROUNDS + 1):
            for form, times in seconds.items():
                started_at = time.process_time()
                engine.generate([""], SamplingParams(form=form, seed=seed))
                times.append(time.process_time() - started_at)
        whole, bare = (statistics.median(times[1:]) for times in seconds.values())
        yield [name, str(len(lengths)), f"{whole:.2f} s", f"{bare:.2f} s", f"{whole / bare:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--model", help="hub name or folder (default: the bundled model)")
    parser.add_argument("--melodies", type=int, default=40)
    parser.add_argument("--first", type=int, default=200, help="those before 200 were tuned with")
    parser.add_argument("--line-candidates", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0, help="of the first melody's words")
    args = parser.parse_args()

    melodies = list(folk_songs(args.first, args.melodies))
    with Engine(args.model) as engine:
        rows = tone_rows(engine, melodies, args.line_candidates, args.seed)
        print(markdown_table(["Against the tune", "With --melody", "Lengths alone"], rows))
        header = ["Song", "Phrases", "Whole song", "Lengths alone", "Ratio"]
        print("\n" + markdown_table(header, song_rows(engine, args.line_candidates)))


if __name__ == "__main__":
    main()
