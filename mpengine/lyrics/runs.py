"""Planning a line one run at a time. A run is a stretch of slots that no token crosses out of.

Most lines are one run. A run also ends at a quote or a bracket, at a character that the model only
knows a stand-in for, and at a blank on which later slots depend.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.layout import ECHO, Line, Position, fixed_stretches
from mpengine.lyrics.masks import Rhyme
from mpengine.lyrics.plan import FormPlan, SamplePlan
from mpengine.lyrics.repeats import LineHistory
from mpengine.lyrics.rhyme_groups import RhymeGroup
from mpengine.lyrics.tones import ToneProgress, find_paths
from mpengine.options import MOST_LINE_CHARACTERS


class Run(NamedTuple):
    line: Line  # with the echoes that are known written out
    stop: int  # the offset at which the run ends
    rhymes: Mapping[int, Rhyme]  # by offset in the line
    tones: ToneProgress | None  # at the run's start
    only_safe: bool  # its one blank comes back among other characters, which no ban can foresee
    text_after: str  # what is sure to follow the run, up to a blank or a line break
    sung_after: str  # the slots that are sure to follow it, up to a blank

    @property
    def ends_line(self) -> bool:
        return self.stop == len(self.line.slots)

    @property
    def separator(self) -> str:
        """What follows it in the output. Within a line that may be nothing."""
        return self.line.separator if self.ends_line else dict(self.line.marks).get(self.stop, "")


class Stanza(NamedTuple):
    """What has been written of a layout."""

    plan: FormPlan
    sample: SamplePlan
    settled: Mapping[RhymeGroup, str]  # the class of each rhyme so far
    used_rhymes: frozenset[str]
    lines: tuple[str, ...] = ()  # the Han text of those that have ended
    written: str = ""  # of the line under way

    @classmethod
    def at_start(cls, plan: FormPlan, sample: SamplePlan) -> Self:
        return cls(plan, sample, sample.rhymes.settled, sample.rhymes.fixed_endings)

    def with_rhymes(self, characters: Mapping[int, str]) -> Self:
        """After the rhyming slots at these offsets of the line have been filled."""
        rhymes = self.sample.rhymes
        settled = dict(self.settled)
        used = set(self.used_rhymes)
        for offset, char in characters.items():
            group = rhymes.group_at[Position(len(self.lines), offset)]
            settled[group] = rhymes.book.usual_classes[char]
            if group.is_main:
                used.add(char)
        return self._replace(settled=settled, used_rhymes=frozenset(used))

    def with_line_ended(self) -> Self:
        return self._replace(lines=(*self.lines, self.written), written="")

    def next_run(self, history: LineHistory) -> Run:
        line = self._known_line(len(self.lines))
        groups = self._rhyme_groups(line)
        rhymes = {offset: self._rhyme(group, history) for offset, group in groups.items()}
        tones = self._tone_progress(line, rhymes)
        if tones and not tones.states:  # the second syllable of a double rhyme gives way first
            rhymes = {offset: rhyme for offset, rhyme in rhymes.items() if groups[offset].is_main}
            tones = self._tone_progress(line, rhymes)
        if tones and not tones.states:
            tones = None
        reused = self._reused_offsets()
        stop = self._find_stop(line, groups, reused)
        only_safe = len(self.written) in reused
        return Run(line, stop, rhymes, tones, only_safe, *self._known_after(line, stop))

    def _reused_offsets(self) -> set[int]:
        """Under bans, the line's blanks that verse repeats. A song only repeats whole lines."""
        layout = self.sample.layout
        if not (layout.is_classical and self.plan.masks.bans):
            return set()
        return {offset for index, offset in layout.sources.values() if index == len(self.lines)}

    def _known_line(self, index: int) -> Line:
        layout = self.sample.layout
        line = layout.lines[index]
        if ECHO not in line.slots:
            return line
        texts = (*self.lines, self.written)
        slots = list(line.slots)
        for offset in range(len(slots)):
            source = layout.sources.get(Position(index, offset))
            if source and source < (len(self.lines), len(self.written)):
                slots[offset] = texts[source.line][source.offset]
        return line._replace(slots="".join(slots))

    def _rhyme_groups(self, line: Line) -> dict[int, RhymeGroup]:
        """Of the line's slots that are yet to be written, by offset."""
        group_at = self.sample.rhymes.group_at
        offsets = range(len(self.written), len(line.slots))
        positions = (Position(len(self.lines), offset) for offset in offsets)
        return {at.offset: group_at[at] for at in positions if at in group_at}

    def _rhyme(self, group: RhymeGroup, history: LineHistory) -> Rhyme:
        rhymes = self.sample.rhymes
        classes = rhymes.open_classes(group, self.settled, history)
        return Rhyme(rhymes.book, classes, self.used_rhymes if group.is_main else frozenset())

    def _tone_progress(self, line: Line, rhymes: Mapping[int, Rhyme]) -> ToneProgress | None:
        """Its states are empty if the line's tones and these rhymes cannot both be met."""
        planned = self.sample.tones.paths.get(len(self.lines))
        if planned is None or BLANK not in line.slots[len(self.written) :]:
            return None
        rule = planned.rule
        offers = list(planned.offers)
        for offset, char in enumerate(self.written):
            offers[offset] = frozenset([rule.tones.get(char)])
        for offset, rhyme in rhymes.items():
            offers[offset] &= self.plan.masks.available_tones(rule, rhyme)
        paths, _ = find_paths(rule, offers, line.fixed_characters())
        return ToneProgress(paths, 0, paths.start).after(self.written)

    def _find_stop(self, line: Line, groups: Mapping[int, RhymeGroup], reused: set[int]) -> int:
        stops = {len(line.slots), *(offset for offset, _ in line.marks)}
        stops |= reused | {offset + 1 for offset in reused}
        for offset, slot in enumerate(line.slots):
            if slot == ECHO:
                source = self.sample.layout.sources[Position(len(self.lines), offset)]
                stops.add(source.offset + 1)
            elif ord(slot) in self.plan.stand_ins:
                stops |= {offset, offset + 1}
        for offset, group in groups.items():
            # One word may fill both slots of a double rhyme, as neither depends on the other.
            if group.is_main or offset != len(line.slots) - 2:
                stops.add(offset + 1)
        return min(stop for stop in stops if stop > len(self.written))

    def _known_after(self, line: Line, stop: int) -> tuple[str, str]:
        text = line.text(stop)
        slots = line.slots[stop:]
        for index in range(len(self.lines) + 1, len(self.sample.layout.lines)):
            if BLANK in text or len(text) > MOST_LINE_CHARACTERS:
                break
            following = self._known_line(index)
            text += following.text()
            slots += following.slots
        text = text[:MOST_LINE_CHARACTERS].partition(BLANK)[0].partition("\n")[0]
        return text, fixed_stretches(slots)[0]
