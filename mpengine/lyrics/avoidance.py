"""What the text so far forbids in a line: banned words, spent lines, and runs of other songs.

Only a word that fills a blank is avoided: the form's own text always stands.
"""

from typing import NamedTuple, Self

from mpengine.lyrics.characters import BLANK
from mpengine.lyrics.copying import CopiedRuns, CopyGuard
from mpengine.lyrics.layout import fixed_stretches
from mpengine.lyrics.masks import HanMasks, Rhyme
from mpengine.lyrics.repeats import LineHistory, spent_choices, words_leading_to


class Copying(NamedTuple):
    """The songs not to copy, for one vocabulary."""

    runs: CopiedRuns
    guard: CopyGuard


class Avoidance(NamedTuple):
    masks: HanMasks
    copying: Copying | None  # its guard knows the vocabulary's words
    history: LineHistory
    partial_ban: bytes = b""  # the start of a banned word, which the text ends with
    tail: str = ""  # the last characters sung, which a copied run could go on from

    def after(self, text: str, is_sung: bool) -> Self:
        output = text.encode()
        tail = self.copying.runs.after(self.tail, text) if self.copying and is_sung else self.tail
        partial_ban = self.masks.bans.partial_match(self.partial_ban + output)
        return self._replace(history=self.history.after(output), partial_ban=partial_ban, tail=tail)

    def completions(self) -> list[str]:
        """What would turn the line into a spent one."""
        return [text.decode(errors="ignore") for text in self.history.completions()]

    def words(
        self, slots: str, text_after: str, completions: list[str], last_rhyme: Rhyme | None
    ) -> list[frozenset[str]]:
        """The words that would force a banned word or a spent line, in a run's last slots."""
        if BLANK not in slots or not (self.masks.bans or completions):
            return []
        ahead = slots + text_after
        longest = min(len(slots), self.masks.vocabulary.longest_word)
        sizes = range(slots.index(BLANK) + 1, longest + 1)
        fixed_after = {size: ahead[size:].partition(BLANK)[0] for size in sizes}

        avoided = [
            self.masks.words_before_ban(self.partial_ban, size, fixed)
            for size, fixed in fixed_after.items()
            if fixed and self.masks.bans
        ]
        if completions:
            unwanted = completions + self._dead_ends(slots, text_after, completions, last_rhyme)
            avoided.append(words_leading_to(unwanted, fixed_after))
        return avoided

    def _dead_ends(
        self, slots: str, text_after: str, completions: list[str], rhyme: Rhyme | None
    ) -> list[str]:
        """The ways to reach the run's last blank that leave it nothing but spent lines."""
        last_blank = slots.rindex(BLANK)
        fixed = slots[last_blank + 1 :] + text_after
        choices = self.masks.count_choices(rhyme)
        return [
            way
            for way, spent in spent_choices(completions, last_blank, fixed).items()
            if len(spent) >= choices and not self.masks.has_choice_besides(spent, rhyme)
        ]

    def copied_words(self, slots: str, sung_after: str) -> tuple[int, frozenset[str]]:
        """How many of the slots one token may fill, and the words that would copy a song there.

        The last blank before fixed text is filled alone, which keeps the look-ahead exact.
        """
        assert self.copying
        blanks = len(slots) - len(slots.lstrip(BLANK))
        following = fixed_stretches((slots + sung_after)[blanks:])[0]
        if not blanks:
            return len(following), frozenset()
        if blanks == 1:
            return 1, self.copying.runs.next_characters(self.tail, following)
        words = self.masks.vocabulary.words
        copied = frozenset(words[index] for index in self.copying.guard.banned(self.tail))
        return blanks - bool(following), copied

    def would_copy(self, sung: str) -> bool:
        return bool(self.copying and sung and self.copying.runs.first_in(self.tail + sung))
