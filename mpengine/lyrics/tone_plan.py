"""The tones that each slot of a layout can take, on one vocabulary."""

from collections.abc import Callable

from mpengine.errors import InputError
from mpengine.lyrics.layout import Layout, Position
from mpengine.lyrics.pattern import ToneRule
from mpengine.lyrics.tones import TonePaths, Tones, find_paths


class TonePlan:
    """For one layout, with its words placed. Refuses a layout whose tones cannot be met."""

    def __init__(self, layout: Layout, available: Callable[[ToneRule], Tones]) -> None:
        """`available` gives the tones of the characters that can fill a blank."""
        self._layout = layout
        self.paths: dict[int, TonePaths] = {}  # by the index of each line that has a rule
        for index, line in enumerate(layout.lines):
            if rule := line.phrase.tones:
                offers = [available(rule)] * len(line.slots)
                self.paths[index], _ = find_paths(rule, offers, line.fixed_characters())
                if not self.paths[index].start:
                    raise InputError(
                        f"the model's vocabulary has too few characters for the tones of line "
                        f"{index + 1}"
                    )
        for echo, source in layout.sources.items():
            if (tones := self.usable(echo)) is not None:
                self._narrow(source, tones)

    def usable(self, position: Position) -> Tones | None:
        """None if its line has no rule."""
        paths = self.paths.get(position.line)
        return paths.usable(position.offset) if paths else None

    def _narrow(self, source: Position, tones: Tones) -> None:
        """A blank takes only the tones that also suit its echo, if that leaves it any."""
        usable = self.usable(source)
        if usable is None or usable <= tones or usable.isdisjoint(tones):
            return
        paths = self.paths[source.line]
        offers = list(paths.offers)
        offers[source.offset] = usable & tones
        fixed = self._layout.lines[source.line].fixed_characters()
        self.paths[source.line], _ = find_paths(paths.rule, offers, fixed)
