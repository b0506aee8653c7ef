"""What makes one candidate for a line better than another, beyond the model's own opinion."""

from collections.abc import Sequence

from mpengine.lyrics.layout import Layout, is_fixed
from mpengine.lyrics.verse import parallelism

# In nats, as the model's log-probabilities are. Candidates mostly differ by two or three.
_PARALLEL_LINE_BONUS = 6.0  # for parts of speech that match at every place
_KEYWORD_BONUS = 4.0  # for the first line that uses a word of the theme
# More, by the last line but one, if no line has used any. A likely word costs 8 to 15 where it is
# suggested, so an early line takes it only where it fits well. An unheard-of word is never taken.
_LATE_KEYWORD_BONUS = 18.0


def cost_of_last_line(layout: Layout, lines: Sequence[str], keywords: Sequence[str]) -> float:
    """`lines` holds the Han text of each line so far. A bonus is a negative cost."""
    *earlier, text = lines
    phrase = layout.lines[len(earlier)].phrase
    cost = phrase.cost(text) if phrase.cost else 0.0
    if partner := _parallel_partner(layout, earlier):
        cost -= _PARALLEL_LINE_BONUS * parallelism(partner, text)
    unused = [word for word in keywords if not any(word in line for line in earlier)]
    new_keywords = sum(word in text for word in unused)
    cost -= _KEYWORD_BONUS * new_keywords
    if new_keywords and len(unused) == len(keywords):
        lateness = min(len(earlier) / max(len(layout.lines) - 2, 1), 1)
        cost -= _LATE_KEYWORD_BONUS * lateness
    return cost


def load_tagger(layout: Layout) -> None:
    """The first comparison takes a second, which must not hold up the scheduler's thread."""
    if any(line.phrase.parallel_to is not None for line in layout.lines):
        parallelism("天", "地")


def _parallel_partner(layout: Layout, earlier: Sequence[str]) -> str | None:
    """The line that the next one should match: an earlier one, or a fixed one that follows it."""
    index = len(earlier)
    partner = layout.lines[index].phrase.parallel_to
    if partner is not None:
        return earlier[partner] if isinstance(partner, int) else partner
    for line in layout.lines[index + 1 : index + 2]:
        if line.phrase.parallel_to == index and all(map(is_fixed, line.slots)):
            return line.slots
    return None
