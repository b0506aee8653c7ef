"""The books of Middle Chinese, where 入 is an oblique tone: 平水韵 for 诗, 词林正韵 for 词."""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from mpengine.lyrics.rhyme.book import LEVEL, OBLIQUE, Reading, RhymeBook, readings_table

CLASSES_BY_TONE = {
    "上平": "东冬江支微鱼虞齐佳灰真文元寒删",
    "下平": "先萧肴豪歌麻阳庚青蒸尤侵覃盐咸",
    "上声": "董肿讲纸尾语麌荠蟹贿轸吻阮旱潸铣筱巧皓哿马养梗迥有寝感琰豏",
    "去声": "送宋绛寘未御遇霁泰卦队震问愿翰谏霰啸效号个祃漾敬径宥沁勘艳陷",
    "入声": "屋沃觉质物月曷黠屑药陌锡职缉合叶洽",
}
LEVEL_CLASSES = CLASSES_BY_TONE["上平"] + CLASSES_BY_TONE["下平"]

_GROUP_COUNT = 19
_FIRST_ENTERING_GROUP = 15
# The level classes that may stand in for each other in a poem's first line (邻韵).
_NEIGHBOURING_CLASSES = (
    "东冬江", "江阳", "支微齐", "鱼虞", "佳灰", "支微灰", "佳麻", "真文元", "元寒删先",
    "萧肴豪", "歌麻", "庚青蒸", "覃盐咸",
)  # fmt: skip
# Groups that Song poets often rhymed together, as their speech had merged them.
_NEIGHBOURING_GROUPS = ((3, 4), (3, 5), (6, 11, 13), (7, 14), (15, 16), (17, 18), (18, 19))


def _numeral(number: int) -> str:
    tens, units = divmod(number, 10)
    return ("", "十", "二十", "三十")[tens] + ("", *"一二三四五六七八九")[units]


def _group_name(number: int) -> str:
    return f"第{_numeral(number)}部"


_NUMBERED_NAMES = {
    name: _numeral(number) + name
    for names in CLASSES_BY_TONE.values()
    for number, name in enumerate(names, 1)
}


class _ClassicalBook(RhymeBook):
    either_tone = frozenset("看过過望忘听聽醒叹嘆歎")
    _neighbourhoods: tuple[frozenset[str], ...]

    @abstractmethod
    def _class_of_row(self, row: dict[str, Any]) -> str: ...

    def _index(self, *columns: str) -> dict[str, tuple[Reading, ...]]:
        index: dict[str, tuple[Reading, ...]] = defaultdict(tuple)
        for column in columns:
            for row in readings_table()["classes"]:
                tone = LEVEL if row["class"] in LEVEL_CLASSES else OBLIQUE
                reading = Reading(self._class_of_row(row), tone)
                for char in row[column]:
                    if reading not in index[char]:
                        index[char] += (reading,)
        return dict(index)

    @cached_property
    def _usual(self) -> dict[str, tuple[Reading, ...]]:
        return self._index("usual")

    @cached_property
    def _all(self) -> dict[str, tuple[Reading, ...]]:
        return self._index("usual", "rare")

    def ranked_characters(self) -> str:
        return readings_table()["commonest"]["classical"]

    def characters(self) -> Iterable[str]:
        return self._usual

    def readings(self, char: str) -> tuple[Reading, ...]:
        return self._all.get(char, ())

    def usual_readings(self, char: str) -> tuple[Reading, ...]:
        return self._usual.get(char, ())

    def neighbours(self, rhyme_class: str) -> frozenset[str]:
        near = (classes for classes in self._neighbourhoods if rhyme_class in classes)
        return frozenset().union(*near) - {rhyme_class}


class PingshuiBook(_ClassicalBook):
    """Each class has one tone, and is named as 一东 and 七阳 are."""

    name = "平水韵"
    classes = tuple(_NUMBERED_NAMES.values())
    entering_classes = frozenset(_NUMBERED_NAMES[name] for name in CLASSES_BY_TONE["入声"])
    _level_classes = frozenset(_NUMBERED_NAMES[name] for name in LEVEL_CLASSES)
    _neighbourhoods = tuple(
        frozenset(_NUMBERED_NAMES[name] for name in names) for names in _NEIGHBOURING_CLASSES
    )

    def _class_of_row(self, row: dict[str, Any]) -> str:
        return _NUMBERED_NAMES[row["class"]]

    def classes_with_tone(self, tone: str) -> frozenset[str]:
        level = self._level_classes
        return level if tone == LEVEL else frozenset(self.classes) - level

    def class_called(self, name: str) -> str | None:
        """As 阳, 七阳, 阳韵 or 下平七阳."""
        match = re.fullmatch("[上下平去入声]*[一二三四五六七八九十]*(.)[韵部]?", name)
        return _NUMBERED_NAMES.get(match[1]) if match else None


class CilinBook(_ClassicalBook):
    """The first fourteen classes have both a level and an oblique side."""

    name = "词林正韵"
    classes = tuple(_group_name(number) for number in range(1, _GROUP_COUNT + 1))
    entering_classes = frozenset(classes[_FIRST_ENTERING_GROUP - 1 :])
    _neighbourhoods = tuple(frozenset(map(_group_name, groups)) for groups in _NEIGHBOURING_GROUPS)

    def _class_of_row(self, row: dict[str, Any]) -> str:
        return _group_name(row["group"])

    def classes_with_tone(self, tone: str) -> frozenset[str]:
        classes = frozenset(self.classes)
        return classes - self.entering_classes if tone == LEVEL else classes

    def class_called(self, name: str) -> str | None:
        """As 第三部, 三部 or 3. A lone 三 is an example character."""
        number = name.removeprefix("第").removesuffix("部")
        for place, rhyme_class in enumerate(self.classes, 1):
            if number == str(place) or (number == _numeral(place) and len(name) > 1):
                return rhyme_class
        return None
