"""The texts that a beam search has reached or may reach, and how it ranks them."""

from collections.abc import Callable, Iterable
from functools import cached_property
from operator import itemgetter
from typing import TypeAlias

from mpengine.decoding.continuation import Continuation
from mpengine.decoding.drafting import LONGEST_MATCH
from mpengine.decoding.request import Chunk
from mpengine.model.plan import Candidates, Query

_NO_CHUNK = Chunk(0, "")
_USUAL_GAIN = -0.7  # in log-probability, for a text whose next token is not even guessed


class Node:
    def __init__(
        self,
        text: Continuation,
        ask: Callable[[Continuation], Query],
        ending: Iterable[int],
        parent: "Node | None" = None,
        chunk: Chunk = _NO_CHUNK,
    ) -> None:
        self.text, self._ask, self.parent, self.chunk = text, ask, parent, chunk
        self.ending = tuple(ending)[-LONGEST_MATCH:]
        self.children: dict[int, Node] = {}
        self.answer: Candidates | None = None
        self.guess: Candidates | None = None

    @cached_property
    def query(self) -> Query:
        return self._ask(self.text)

    def child(self, token: int) -> "Node":
        if token not in self.children:
            text = self.text.fork()
            chunk = text.add(token, 0.0)
            self.children[token] = Node(text, self._ask, (*self.ending, token), self, chunk)
        return self.children[token]


Scored: TypeAlias = tuple[float, Node]  # by the summed log-probability


def rank(beams: Iterable[Scored]) -> list[tuple[float, Node, Candidates, int]]:
    """Each way on, best first: its score, its beam, and its place in that beam's answer."""
    ways = [
        (score + gain, node, answer, index)
        for score, node in beams
        if (answer := node.answer or node.guess)
        for index, gain in enumerate(
            answer.scores if node.query.penalize_logprobs else answer.logits
        )
    ]
    return sorted(ways, key=itemgetter(0), reverse=True)


def foresee(beams: list[Scored], width: int, levels: int) -> list[Node]:
    """The texts that the search would meet if the guesses were right, parents first.

    A text with no answer yet keeps its place in the later levels, as long as it could earn it.
    """
    met, unknown = [node for _, node in beams], list[float]()
    for _ in range(levels - 1):
        if not (ways := rank(beams)[:width]):
            break
        unknown += [score for score, node in beams if not (node.answer or node.guess)]
        unknown = [score + _USUAL_GAIN for score in unknown]
        bar = sorted([way[0] for way in ways] + unknown, reverse=True)[:width][-1]
        unknown = [score for score in unknown if score >= bar]
        beams = [
            (score, child)
            for score, node, answer, index in ways
            if score >= bar and not (child := node.child(answer.ids[index])).text.finish_reason
        ]
        met += (node for _, node in beams)
    return met
