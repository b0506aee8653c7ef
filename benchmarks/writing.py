"""How well a model writes tunes, songs, themes and blanks.

    python -m benchmarks.writing faults          what `check` finds in poems across all tunes
    python -m benchmarks.writing speed           a 水调歌头, and a song against its lengths alone
    python -m benchmarks.writing themes          how many quatrains show their theme
    python -m benchmarks.writing tunes FOLDER    blind pairs: a tune against its lengths alone
    python -m benchmarks.writing blanks FOLDER   blind pairs: a line with and without what follows

In each key, the side named is the first of those two.
"""

import argparse
import re
import statistics
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

from benchmarks.blind import save_blind_pairs
from mpengine import Engine, Form, SamplingParams, check
from mpengine.lyrics.characters import BLANK, HAN
from mpengine.lyrics.themes import keywords_of
from mpengine.lyrics.variants import lay_out
from mpengine.lyrics.verse import list_tunes

ROUNDS = 7
SONG_LINES = 40
PAIRED_TUNES = "七绝 浣溪沙 五律 鹧鸪天 菩萨蛮 蝶恋花 西江月 临江仙 七律 如梦令".split()  # noqa: SIM905
# None is among the themes that the bundled model's recipe labels.
THEMES = """
    新年 落叶 黄昏 读书 雪夜 荷花 青春 丰收 钓鱼 失眠 燕子 重逢 清明 竹林 灯火 时光 瀑布 黎明
    彩虹 风筝 远方 兄弟 退休 端午 桂花 小河 登山 下棋 等待 告别 寂寞 希望 炊烟 蝴蝶 夕阳 古寺
    火车 校园 黄河 暴雨
""".split()  # noqa: SIM905
_PHRASE = re.compile(f"[{HAN}]+")


def write(engine: Engine, forms: Sequence[Form]) -> list[str]:
    """Each form's place in the list is its seed."""
    requests = [
        engine.submit("", SamplingParams(form=form, seed=seed)) for seed, form in enumerate(forms)
    ]
    return [request.results()[0].text for request in requests]


def report_faults(engine: Engine, count: int = 1000) -> None:
    names = [tune["name"] for tune in list_tunes()]
    stride = max(len(names) // count, 1)
    forms = [Form(tune=name) for name in islice(cycle(names[::stride]), count)]
    faulty = 0
    for form, poem in zip(forms, write(engine, forms), strict=True):
        if faults := check(poem, form).faults:
            faulty += 1
            print(f"{form.tune}: {faults[0].message}\n{poem}")
    print(f"{faulty} of {count} poems in {len({form.tune for form in forms})} tunes have a fault")


def song_to_imitate() -> str:
    """Two verses, and a chorus that is sung three times, with alternating rhymes."""

    def section(heading: str, opening: int) -> str:
        endings = islice(cycle("光乡来海"), SONG_LINES // 5)
        lines = (chr(opening + row) * (6 + row % 4) + end for row, end in enumerate(endings))
        return "\n".join([f"[{heading}]", *lines])

    chorus = section("副歌", 0x4E00)
    return "\n\n".join([section("主歌", 0x5E00), chorus, section("主歌", 0x6E00), chorus, chorus])


def median_seconds(engine: Engine, form: Form) -> tuple[float, float]:
    """On the clock and of the processor, after a first text has loaded the form's tables."""
    times = []
    for seed in range(ROUNDS + 1):
        start = (time.perf_counter(), time.process_time())
        engine.generate([""], SamplingParams(form=form, seed=seed))
        times.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    clock, processor = map(statistics.median, zip(*times[1:], strict=True))
    return clock, processor


def report_speed(engine: Engine) -> None:
    song = Form(like=song_to_imitate())
    lengths = lay_out(song).lengths()
    forms = {
        "水调歌头": Form(tune="水调歌头", theme="中秋"),
        f"a song of {len(lengths)} lines": song,
        "the same with no line repeated": Form(line_lengths=lengths, rhyme_scheme="AABB"),
        "its lengths alone": Form(line_lengths=lengths),
    }
    for name, form in forms.items():
        clock, processor = median_seconds(engine, form)
        print(f"{name}: {clock:.2f} s, and {processor:.2f} s of CPU time")


def report_themes(engine: Engine, count: int = 200) -> None:
    themes = list(islice(cycle(THEMES), count))
    tunes = ("七绝", "五绝", "七绝")  # three, so that each theme meets both
    forms = [Form(theme=theme, tune=tune) for theme, tune in zip(themes, cycle(tunes))]
    with_word = with_character = 0
    for theme, poem in zip(themes, write(engine, forms), strict=True):
        has_word = any(word in poem for word in keywords_of(theme))
        with_word += has_word
        with_character += any(char in poem for char in theme)
        if not has_word:
            print(theme, "".join(poem.split()))
    print(f"of {count} quatrains, {with_word} have their theme's word (the rest are above),")
    print(f"and {with_character} have one of its characters")


def save_tune_pairs(engine: Engine, folder: Path, count: int = 50) -> None:
    """The other side gets the tune's marks too, so that only the words tell them apart."""
    tunes = [Form(tune=name) for name in islice(cycle(PAIRED_TUNES), count)]
    plain = write(engine, [Form(line_lengths=lay_out(form).lengths()) for form in tunes])
    pairs = []
    for poem, text in zip(write(engine, tunes), plain, strict=True):
        marks = _PHRASE.split(poem)[1:]
        pairs.append((poem, "".join(map(str.__add__, text.split(), marks))))
    save_blind_pairs(folder, "tunes", pairs)


def save_blank_pairs(engine: Engine, folder: Path, count: int = 50) -> None:
    """The second or third line of a poem of the model's own is written again, in 〈brackets〉."""
    poems = write(engine, [Form(tune=name) for name in islice(cycle(PAIRED_TUNES), count)])
    gaps = [list(_PHRASE.finditer(poem))[1 + number % 2] for number, poem in enumerate(poems)]
    openings = [gap.string[: gap.start()] + BLANK * len(gap[0]) for gap in gaps]
    endings = [gap.string[gap.end() :] for gap in gaps]
    whole = [Form(template=opening + end) for opening, end in zip(openings, endings, strict=True)]
    cut = [Form(template=opening + end[0]) for opening, end in zip(openings, endings, strict=True)]

    pairs = []
    for gap, *texts in zip(gaps, write(engine, whole), write(engine, cut), strict=True):
        before, after = gap.string[: gap.start()], gap.string[gap.end() :]
        informed, blind = (f"{before}〈{text[slice(*gap.span())]}〉{after}" for text in texts)
        if informed != blind:
            pairs.append((informed, blind))
    print(f"what follows a blank changed {len(pairs)} of {count} fillings")
    save_blind_pairs(folder, "blanks", pairs)


def main() -> None:
    reports = {"faults": report_faults, "themes": report_themes}
    comparisons = {"tunes": save_tune_pairs, "blanks": save_blank_pairs}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=["speed", *reports, *comparisons])
    parser.add_argument("folder", nargs="?", type=Path, help="for the pairs and their key")
    parser.add_argument("--model", help="a folder or a hub name (default: the bundled model)")
    parser.add_argument("--count", type=int, help="of poems or pairs")
    arguments = parser.parse_args()
    if arguments.measure in comparisons and not arguments.folder:
        parser.error(f"{arguments.measure} needs a folder")
    count = {"count": arguments.count} if arguments.count else {}
    with Engine(arguments.model) as engine:
        if arguments.measure in comparisons:
            comparisons[arguments.measure](engine, arguments.folder, **count)
        elif arguments.measure in reports:
            reports[arguments.measure](engine, **count)
        else:
            report_speed(engine)


if __name__ == "__main__":
    main()
