"""Beam search, with the semantics of transformers."""

import hashlib
from collections.abc import Iterator
from itertools import chain, islice
from operator import attrgetter
from typing import NamedTuple

from mpengine.decoding.adjustments import Adjustments
from mpengine.decoding.beam_tree import Beam, BeamTree, Extension, Node
from mpengine.decoding.blocks import BlockPool
from mpengine.decoding.continuation import Continuation, Task
from mpengine.decoding.job import Job, Rounds
from mpengine.decoding.request import Chunk, Request
from mpengine.decoding.sequence import Sequence
from mpengine.decoding.speculation.lookup import LONGEST_MATCH
from mpengine.decoding.speculation.speculator import Speculator
from mpengine.decoding.speculation.tree import TreeDrafter
from mpengine.kernels.interface import MOST_LISTED
from mpengine.model.plan import Query

# Any one beam could supply all of the next beams, but listing that many tokens for each makes the
# work grow with the square of their number. Above this many beams, most get a short list at first.
_MOST_BEAMS_LISTED_IN_FULL = 32
_SHORTEST_LIST = 16
_LIST_GROWTH = 4  # for a beam whose list proved too short, and that has to be run again


class _Trail(NamedTuple):
    """A text's chunks as a linked list, so that beams share their past."""

    previous: "_Trail | None"
    chunk: Chunk

    def chunks(self) -> list[Chunk]:
        chunks = []
        trail: _Trail | None = self
        while trail:
            chunks.append(trail.chunk)
            trail = trail.previous
        return chunks[::-1]


class _Hypothesis(NamedTuple):
    """A finished text."""

    score: float  # after the length penalty
    trail: _Trail


class _SeenTexts:
    """Under a constraint, different tokens can show as one text: a form hides the model's marks.

    The first beam to show a text keeps it. Extensions come best first, so that is the likeliest.
    """

    def __init__(self, root: Node) -> None:
        self._hashers = {root: hashlib.blake2b(digest_size=16)}  # of each beam's text so far
        self._seen: set[tuple[bytes, bool]] = set()
        self._extended: set[Node] = set()  # the beams that have an extension at this level

    def is_repeat(self, parent: Node, chunk: Chunk, node: Node) -> bool:
        """Note that `node` shows the parent's text and then the chunk's."""
        # Where the form fixes the rest of a line, a beam's tokens are only its spellings. They
        # would push other texts out of the beams, and then turn out to be one.
        assert parent.text.constraint
        if parent in self._extended and not parent.text.constraint.has_choice:
            return True
        self._extended.add(parent)

        hasher = self._hashers[parent].copy()
        shown = chunk.reasoning + chunk.text
        hasher.update(shown.encode())
        self._hashers[node] = hasher
        is_finished = chunk.finish_reason is not None
        if not shown and not is_finished:
            return False  # half a character, perhaps, whose other half will tell
        key = (hasher.digest(), is_finished)
        was_seen = key in self._seen
        self._seen.add(key)
        return was_seen

    def keep_only(self, beams: list[Beam]) -> None:
        self._hashers = {node: self._hashers[node] for _, node in beams}
        self._extended.clear()


class BeamSearch(Job):
    def __init__(self, request: Request, task: Task) -> None:
        super().__init__(request, task.window, task.most_tokens, task.params.num_beams)
        self._task = task
        params = task.params
        self._is_penalized = params.repetition_penalty != 1 or Adjustments.are_asked_for(params)
        # The extensions weighed at each level: enough that `width` go on, even if every beam's end
        # tokens lead.
        self._breadth = min(self.width * max(2, 1 + len(task.end_ids)), MOST_LISTED)
        self._trails: dict[Node, _Trail | None] = {}  # of the beams
        self._finished: list[_Hypothesis] = []  # best first
        self._seen_texts: _SeenTexts | None = None

    def _make_query(self, text: Continuation) -> Query:
        return text.query(logprobs=True, top_k=self._breadth, penalize_logprobs=self._is_penalized)

    def run(self, pool: BlockPool, speculator: Speculator) -> Rounds[None]:
        prompt = self._task.prompt.ids
        text = Continuation(self._task).start(0, self.request.seeds[0])
        root = Node(text, tuple(prompt[-LONGEST_MATCH:]))
        tree = BeamTree(self, root, Sequence.of_prompt(pool, self.window, prompt), self._make_query)
        drafter = TreeDrafter(tree, self.width, pool)
        self._trails[root] = None
        if text.constraint and self._task.params.num_samples > 1:
            self._seen_texts = _SeenTexts(root)

        beams = [Beam(0.0, root)]
        while beams:
            tree.advance_to(beams)
            tree.keep_only(drafter.advance_to(beams))
            unanswered = [node for _, node in beams if not node.answer]
            policy = speculator.policy_for(self.width)
            if unanswered and policy and drafter.is_ready():
                yield from drafter.speculate(policy)
            elif self.width > _MOST_BEAMS_LISTED_IN_FULL:
                yield from self._answer_with_short_lists(tree, beams)
            elif unanswered:
                yield from tree.run(unanswered)
            beams = self._next_level(beams, tree.extensions(beams, {}))
        self._emit_best()

    def _answer_with_short_lists(self, tree: BeamTree, beams: list[Beam]) -> Rounds[None]:
        """List enough of each beam's tokens that the best extensions are sure to be among them."""
        list_lengths = {
            node: max(_SHORTEST_LIST, self._breadth // rank)
            for rank, (_, node) in enumerate(beams, start=1)
        }
        while list_lengths:
            for node, length in list_lengths.items():
                node.query = tree.query_of(node)._replace(top_k=min(length, self._breadth))
            yield from tree.run(list(list_lengths))
            list_lengths = {}
            for _, node, answer, index in islice(tree.extensions(beams, {}), self._breadth):
                was_cut_short = len(answer.ids) == tree.query_of(node).top_k < self._breadth
                if was_cut_short and index == len(answer.ids) - 1:
                    list_lengths[node] = len(answer.ids) * _LIST_GROWTH

    def _next_level(self, beams: list[Beam], extensions: Iterator[Extension]) -> list[Beam]:
        """Set aside the extensions that finish, and return the best of the rest, if any."""
        length_divisor = (beams[0].node.text.length + 1) ** self._task.params.length_penalty
        best = next(extensions, None)
        if best is None:
            self._finish_at_dead_end(beams, length_divisor)
            return []

        next_beams: list[Beam] = []
        next_trails: dict[Node, _Trail | None] = {}
        for rank, (beam, trail) in enumerate(self._follow(best, extensions)):
            if not beam.node.text.finish_reason:
                next_beams.append(beam)
                next_trails[beam.node] = trail
            elif rank < self.width:
                self._finished.append(_Hypothesis(beam.score / length_divisor, trail))
            if len(next_beams) == self.width or rank + 1 == self._breadth:
                break
        self._trails = next_trails
        if self._seen_texts:
            self._seen_texts.keep_only(next_beams)

        self._finished.sort(key=attrgetter("score"), reverse=True)
        del self._finished[self.width :]
        if next_beams and len(self._finished) == self.width:
            best_open_score = next_beams[0].score / length_divisor
            if best_open_score <= self._finished[-1].score:
                return []
        return next_beams

    def _follow(
        self, best: Extension, others: Iterator[Extension]
    ) -> Iterator[tuple[Beam, _Trail]]:
        """Make each extension's text, only when it is asked for. Repeats are left out."""
        all_are_repeats = True
        for extension in chain([best], others):
            _, parent, answer, index = extension
            node = parent.child(answer.ids[index])
            if not (self._seen_texts and self._seen_texts.is_repeat(parent, node.chunk, node)):
                all_are_repeats = False
                yield self._extend(extension)
        if all_are_repeats and not self._finished:  # the beams that showed them first were dropped
            yield self._extend(best)

    def _extend(self, extension: Extension) -> tuple[Beam, _Trail]:
        score, parent, answer, index = extension
        node = parent.child(answer.ids[index])
        chunk = node.text.with_scores(node.chunk, answer.logits[index], answer.alternatives)
        return Beam(score, node), _Trail(self._trails[parent], chunk)

    def _finish_at_dead_end(self, beams: list[Beam], length_divisor: float) -> None:
        """No beam has a token left. They rank behind the texts that came to a proper end."""
        for score, node in beams:
            chunk = node.text.end("dead_end")
            if not (self._seen_texts and self._seen_texts.is_repeat(node, chunk, node)):
                trail = _Trail(self._trails[node], chunk)
                self._finished.append(_Hypothesis(score / length_divisor, trail))

    def _emit_best(self) -> None:
        for sample in range(self._task.params.num_samples):
            if sample < len(self._finished):
                chunks = self._finished[sample].trail.chunks()
            else:  # there are fewer different texts than samples
                chunks = [Chunk(sample, "", finish_reason="dead_end")]
            for chunk in chunks:
                self.request.emit(chunk, sample)
