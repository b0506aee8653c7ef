"""Giving each rhyme a class with enough characters, in the right tones, for all of its lines."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache

from mpengine.errors import InputError
from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.layout import Layout, Position
from mpengine.lyrics.masks import HanMasks
from mpengine.lyrics.repeats import LineHistory
from mpengine.lyrics.rhyme import RhymeBook
from mpengine.lyrics.rhyme_groups import RhymeGroup, find_groups
from mpengine.lyrics.tone_plan import TonePlan
from mpengine.lyrics.tones import Tones
from mpengine.options import Form

_MOST_CHOICES_KEPT = 256
# A class is wide if it has this many common characters for each line. In a narrow one, the last
# lines would have to take whatever is left.
_WIDE_CLASS = 4


class RhymePlan:
    """For one layout, with its words placed. Refuses a layout whose rhymes cannot be met."""

    def __init__(
        self, form: Form, layout: Layout, book: RhymeBook, tones: TonePlan, masks: HanMasks
    ) -> None:
        self.book = book
        self._layout = layout
        self._tones = tones
        self._masks = masks
        groups = find_groups(layout, book, form.rhyme_depth)
        self.fixed_endings = frozenset(
            ending[-1] for group in groups if group.is_main for ending in group.endings
        )
        # Under a limit on repeats, each line before a blank can take one choice away from it.
        self._reserve = 0 if form.max_line_repeats is None else len(layout.lines) - 1
        self._spare = {group: self._count_spare(group) for group in groups}
        self._wide = {group: set(self._count_spare(group, is_wide=True)) for group in groups}
        self._possible_classes = lru_cache(_MOST_CHOICES_KEPT)(self._find_possible_classes)

        self.settled: dict[RhymeGroup, str] = {}
        if form.rhyme:
            first = next(group for group in groups if group.is_main)
            self._settle_named(first, book.named_class(form.rhyme))
        for group in groups:
            if group.endings and group not in self.settled:
                self._settle(group, group.votes(book))

        # A song's own rhymes give way where they cannot be met. Those that were asked for do not.
        are_required = layout.is_classical or form.rhyme_scheme or form.rhyme
        self._open: list[RhymeGroup] = []  # those whose class the model chooses
        for group in groups:
            if group not in self.settled and group.blanks:
                self._open.append(group)
                if not self._is_possible(self.settled):
                    if are_required:
                        raise _too_few("this form" if group.is_main else "a double rhyme here")
                    self._open.pop()
        self.group_at: dict[Position, RhymeGroup] = {
            position: group for group in (*self.settled, *self._open) for position in group.blanks
        }

    def _count_spare(self, group: RhymeGroup, is_wide: bool = False) -> dict[str, int]:
        """For each class that is large enough for the group, the characters that it has left."""
        if not group.blanks:
            return dict.fromkeys(self.book.classes, 0)
        usable = Counter(map(self._tones.usable, group.blanks))
        spare: dict[str, int] = {}
        for tones, position in {self._tones.usable(at): at for at in group.blanks}.items():
            need = 1
            if group.is_main:  # any line that can end in one of these tones may use one up
                need = sum(count for other, count in usable.items() if _overlap(tones, other))
            need *= _WIDE_CLASS if is_wide else 1
            need += self._reserve + (len(self.fixed_endings) if group.is_main else 0)
            rule = self._layout.lines[position.line].phrase.tones
            stock = self._masks.count_by_class(self.book, rule, tones, only_common=is_wide)
            for name in group.classes:
                left = stock.get(name, 0) - need
                spare[name] = min(left, spare.get(name, left))
        return {name: left for name, left in spare.items() if left >= 0}

    def _settle_named(self, group: RhymeGroup, name: str) -> None:
        self._settle(group, [name])
        if group not in self.settled:
            raise _too_few(f"this form in {name}")

    def _settle(self, group: RhymeGroup, names: Iterable[str]) -> None:
        """On the first class with room, which the user's endings may make two letters share."""
        for name in names:
            sharing = [other for other, its in self.settled.items() if its == name] + [group]
            rivals = [each for each in sharing if each.is_main and each.blanks]
            need = sum(len(each.blanks) for each in rivals)
            if name in self._spare[group] and all(
                self._spare[each][name] >= need - len(each.blanks) for each in rivals
            ):
                self.settled[group] = name
                return

    def open_classes(
        self, group: RhymeGroup, settled: Mapping[RhymeGroup, str], history: LineHistory
    ) -> tuple[str, ...]:
        """The classes in which the group's next blank may be filled."""
        if group in settled:
            return (settled[group],)
        classes = self._possible_classes(group, frozenset(settled.items()))
        if history.spent:
            spent = self._spent_endings(group, history)
            spare = self._spare[group]
            lasting = (name for name in classes if spare[name] + self._reserve >= spent[name])
            classes = tuple(lasting) or classes
        return tuple(name for name in classes if name in self._wide[group]) or classes

    def _find_possible_classes(
        self, group: RhymeGroup, settled_items: frozenset[tuple[RhymeGroup, str]]
    ) -> tuple[str, ...]:
        if not group.is_main:
            return tuple(self._spare[group])
        settled = dict(settled_items)
        taken = _taken_classes(settled)
        free = (name for name in self._spare[group] if name not in taken)
        return tuple(name for name in free if self._is_possible({**settled, group: name}))

    def _spent_endings(self, group: RhymeGroup, history: LineHistory) -> Counter[str | None]:
        """For each class, the characters that earlier stanzas have used up for this group.

        Only a line with no other blank can run out: any other can begin differently.
        """
        all_slots = (self._layout.lines[position.line].slots for position in group.blanks)
        openings = {slots[:-1] for slots in all_slots if slots.count(BLANK) == 1}
        if not openings:
            return Counter()
        lines = (line.decode(errors="ignore") for line in history.spent)
        endings = {line[-1] for line in lines if line[:-1] in openings}
        return Counter(map(self.book.usual_classes.get, endings))

    def _is_possible(self, settled: Mapping[RhymeGroup, str]) -> bool:
        """Each open group can still have a class, and each main one a class of its own."""
        taken = _taken_classes(settled)
        holders: dict[str, RhymeGroup] = {}

        def find_class(group: RhymeGroup, tried: set[str]) -> bool:
            """A step of bipartite matching: take a free class, or move its holder to another."""
            for name in self._spare[group]:
                if name not in tried:
                    tried.add(name)
                    if name not in holders or find_class(holders[name], tried):
                        holders[name] = group
                        return True
            return False

        return all(
            find_class(group, set(taken)) if group.is_main else self._spare[group]
            for group in self._open
            if group not in settled
        )


def _taken_classes(settled: Mapping[RhymeGroup, str]) -> set[str]:
    return {name for group, name in settled.items() if group.is_main}


def _overlap(tones: Tones | None, others: Tones | None) -> bool:
    return tones is None or others is None or not tones.isdisjoint(others)


def _too_few(purpose: str) -> InputError:
    return InputError(f"the model's vocabulary has too few rhyming characters for {purpose}")
