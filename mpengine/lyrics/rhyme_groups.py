"""The groups of slots that must share a rhyme class, and what the user's own endings ask."""

from collections import Counter
from dataclasses import dataclass, field

from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.layout import Layout, Position, fixed_stretches
from mpengine.lyrics.rhyme import RhymeBook


@dataclass(eq=False)
class RhymeGroup:
    """The last slots of one letter's lines, or for a double rhyme the slots before those."""

    # A main group has a class that no other main group has, and never uses a character twice.
    is_main: bool
    classes: list[str]  # that the pattern allows, in the book's order
    blanks: list[Position] = field(default_factory=list)
    endings: list[str] = field(default_factory=list)  # each ends in a fixed slot of the group

    def votes(self, book: RhymeBook) -> Counter[str]:
        """How many of the fixed endings can be read in each class, the likeliest class first."""
        readings = [book.classes_of_ending(ending) for ending in self.endings]
        likeliest = Counter(classes[0] for classes in readings if classes)
        votes = Counter(name for classes in readings for name in classes)
        ranked = sorted(votes, key=lambda name: (-votes[name], -likeliest[name]))
        return Counter({name: votes[name] for name in ranked})


def find_groups(layout: Layout, book: RhymeBook, depth: int) -> list[RhymeGroup]:
    """In the order of their first lines, the main ones first. An echo's source rhymes for it."""
    groups: dict[tuple[str | int, int], RhymeGroup] = {}
    claimed = set()
    for from_end in range(depth):
        for index, line in enumerate(layout.lines):
            allowed = frozenset() if from_end else line.phrase.rhyme_classes
            if not (line.letter or allowed) or from_end >= len(line.slots):
                continue
            key = (line.letter or index, from_end)
            if key not in groups:
                groups[key] = RhymeGroup(bool(line.letter) and not from_end, list(book.classes))
            group = groups[key]
            if allowed:
                group.classes = [name for name in group.classes if name in allowed]

            position = Position(index, len(line.slots) - 1 - from_end)
            position = layout.sources.get(position, position)
            if layout.slot(position) != BLANK:
                group.endings.append(fixed_stretches(line.slots[: position.offset + 1])[-1])
            elif position not in claimed:
                claimed.add(position)
                group.blanks.append(position)
    return list(groups.values())


def count_broken_rhymes(layout: Layout, book: RhymeBook, depth: int) -> int:
    """The fixed endings that are outside the class of the others with their letter."""
    groups = (group for group in find_groups(layout, book, depth) if group.endings)
    return sum(len(group.endings) - max(group.votes(book).values(), default=0) for group in groups)
