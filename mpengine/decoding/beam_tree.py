"""The texts that a beam search has reached or may reach, and their sequences in the cache."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from mpengine.decoding.continuation import Continuation
from mpengine.decoding.job import Ask, Job, Rounds
from mpengine.decoding.request import Chunk
from mpengine.decoding.sequence import Sequence
from mpengine.decoding.speculation.lookup import LONGEST_MATCH
from mpengine.model.plan import Candidates, Query

_NO_CHUNK = Chunk(0, "")


class Node:
    """One text. It is a beam, or lies ahead of one."""

    __slots__ = ("answer", "children", "chunk", "ending", "parent", "query", "text")

    def __init__(
        self,
        text: Continuation,
        ending: tuple[int, ...],
        parent: "Node | None" = None,
        chunk: Chunk = _NO_CHUNK,
    ) -> None:
        self.text = text
        self.ending = ending[-LONGEST_MATCH:]  # its last few tokens
        self.parent = parent  # None for a beam, so that the tree behind the beams can be freed
        self.chunk = chunk  # what its last token added
        self.children: dict[int, Node] = {}
        self.query: Query | None = None  # made when first needed, since masks take time
        self.answer: Candidates | None = None  # the real model's

    def child(self, token: int) -> "Node":
        if token not in self.children:
            text = self.text.fork()
            chunk = text.add(token)
            self.children[token] = Node(text, (*self.ending, token), self, chunk)
        return self.children[token]


class Beam(NamedTuple):
    score: float  # the sum of its tokens' log-probabilities
    node: Node


# A beam with one more token: its score, the beam's node, that node's answer, and an index into it.
type Extension = tuple[float, Node, Candidates, int]


class BeamTree:
    def __init__(
        self,
        job: Job,
        root: Node,
        sequence: Sequence,
        make_query: Callable[[Continuation], Query],
    ) -> None:
        self._job = job
        self._make_query = make_query
        self.sequences = {root: job.hold(sequence)}

    def query_of(self, node: Node) -> Query:
        if node.query is None:
            node.query = self._make_query(node.text)
        return node.query

    def extensions(
        self, beams: Iterable[Beam], draft_answers: Mapping[Node, Candidates]
    ) -> Iterator[Extension]:
        """Best first, and only as many as are read. A draft answer stands in for a missing one."""
        # A merge of the answers, which are sorted. The heap holds each beam's next extension.
        heap = []
        for rank, (score, node) in enumerate(beams):
            answer = node.answer or draft_answers.get(node)
            if answer and answer.ids:
                # As in transformers, bans do not raise the log-probabilities of the other tokens.
                is_penalized = self.query_of(node).penalize_logprobs
                logprobs = answer.scores if is_penalized else answer.logits
                if node.text.is_prompting:  # the model was never taught to write such a token
                    logprobs = [0.0]
                heap.append((-(score + logprobs[0]), rank, 0, score, logprobs, node, answer))
        heapq.heapify(heap)
        while heap:
            cost, rank, index, score, logprobs, node, answer = heapq.heappop(heap)
            yield -cost, node, answer, index
            index += 1
            if index < len(logprobs):
                cost = -(score + logprobs[index])
                heapq.heappush(heap, (cost, rank, index, score, logprobs, node, answer))

    def advance_to(self, beams: list[Beam]) -> None:
        """Give each of the search's new beams a sequence."""
        for _, node in beams:
            if node not in self.sequences:
                self._fork_for(node)
            self.sequences[node].accept()
            node.parent = None

    def _fork_for(self, node: Node) -> None:
        assert node.parent
        sequence = self.sequences[node.parent].fork()
        sequence.append(node.ending[-1])
        self.sequences[node] = self._job.hold(sequence)

    def keep_only(self, nodes: Iterable[Node]) -> None:
        """Drop the other nodes' sequences, and their answers: no text can follow a dropped one."""
        kept = set(nodes)
        for node in [node for node in self.sequences if node not in kept]:
            self._job.drop(self.sequences.pop(node))
            if node.answer:
                node.answer = None
                node.children = {}

    def run(self, nodes: list[Node], is_draft: bool = False) -> Rounds[list[Candidates]]:
        """Answer the nodes in one round. A node may follow its parent in the list."""
        asks: dict[Node, Ask] = {}
        for node in nodes:
            if node.parent and node not in self.sequences:
                if node.parent in asks:
                    branch = self.sequences[node.parent].branch(node.ending[-1])
                    self.sequences[node] = self._job.hold(branch)
                else:
                    self._fork_for(node)
            asks[node] = Ask(self.sequences[node], [self.query_of(node)], 0, is_draft)
        outcomes = yield list(asks.values())
        answers = [outcome.answers[0] for outcome in outcomes]
        if not is_draft:
            for node, answer in zip(nodes, answers, strict=True):
                node.answer = answer
        return answers
