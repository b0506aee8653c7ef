"""The model's answers for a beam search: several levels of it in one step, where guesses allow.

The search is played ahead on guessed answers, and one real step runs every text that it met. The
search itself sees only real answers, so a wrong guess costs time and changes nothing. Nor does it
cost much: the other texts' answers stand, and the missing one joins the next step.
"""

from mpengine.decoding.beam_tree import Node, Scored, foresee
from mpengine.decoding.drafting import Guesses
from mpengine.decoding.job import Ask, Job, Steps
from mpengine.decoding.sequence import Sequence
from mpengine.model.plan import Candidates

_MOST_TEXTS = 32  # the beams included; with more rows a step is bound by arithmetic
_MOST_RECALLED = 1 << 14


class _Recall:
    """The latest answer for each ending of a text, as a guess for the next text that ends so."""

    def __init__(self) -> None:
        self._answers: dict[tuple[int, ...], Candidates] = {}

    def add(self, node: Node, answer: Candidates) -> None:
        if len(self._answers) > _MOST_RECALLED:
            self._answers.clear()
        for start in range(len(node.ending)):
            self._answers[node.ending[start:]] = answer

    def find(self, node: Node) -> tuple[int, Candidates | None]:
        """And how many tokens matched."""
        for start in range(len(node.ending)):
            if answer := self._answers.get(node.ending[start:]):
                if all(map(node.query.allows, answer.ids)):
                    return len(node.ending) - start, answer
                break
        return 0, None


class Lookahead:
    def __init__(self, job: Job, root: Node, sequence: Sequence, free_blocks: int) -> None:
        self._job, self._recall = job, _Recall()
        self._sequences = {root: job.hold(sequence)}
        self._most_levels = max(1, _MOST_TEXTS // job.width)
        # A text beyond the beams holds one block of its own at most.
        self._most_ahead = min(free_blocks, (self._most_levels - 1) * job.width)
        self._has_chosen, self._gain = False, 0  # in levels, since the last real step

    def answer(self, beams: list[Scored]) -> Steps:
        """Give each beam its real answer."""
        job, nodes = self._job, [node for _, node in beams]
        sequences = list(map(self._sequence_of, nodes))
        for node in nodes:
            node.parent = None
        # Never across a rebuild of the window, whose place depends on each beam's own tokens.
        levels = min(self._most_levels, *(job.window.size - len(s.tokens) + 1 for s in sequences))
        self._keep(met := foresee(beams, job.width, levels))
        if all(node.answer for node in nodes):
            self._gain += 1
            return
        if self._has_chosen:
            job.drafting.record_gain(self._gain)
        self._has_chosen, self._gain = False, 0
        if not job.may_guess or levels == 1 or any(s.cached < len(s.tokens) - 1 for s in sequences):
            job.guess_blocks = len(self._sequences) - len(beams)
            yield from self._run([node for node in nodes if not node.answer], is_draft=False)
            return

        job.guess_blocks = self._most_ahead
        recalled = {node: self._recall.find(node) for node in met if not node.answer}
        guesses = job.drafting.choose([matched for matched, _ in recalled.values()], levels - 1)
        self._has_chosen, guessed = True, list[Node]()
        for _ in range(guesses.depth):
            guessed += (unknown := [node for node in met if not (node.answer or node.guess)])
            yield from self._guess(unknown, guesses)
            met = foresee(beams, job.width, levels)
        # A draft's keys and values are no use to the real model.
        self._keep([node for node in met if node.answer or not node.parent])
        yield from self._run([node for node in met if not node.answer], is_draft=False)
        for node, (matched, guess) in recalled.items():
            if guess and node.answer:
                job.drafting.record_text(matched, guess.ids[:1] == node.answer.ids[:1])
        for node in guessed:
            node.guess = None

    def _guess(self, nodes: list[Node], guesses: Guesses) -> Steps:
        if not guesses.from_model:
            for node in nodes:
                _, node.guess = self._recall.find(node)
        elif nodes:
            yield from self._run(nodes, is_draft=True)

    def _run(self, nodes: list[Node], is_draft: bool) -> Steps:
        asks: dict[Node, Ask] = {}
        for node in nodes:
            if node not in self._sequences:
                if len(self._sequences) >= self._job.width + self._most_ahead:
                    break
                if node.parent in asks:
                    assert node.parent
                    branch = self._sequences[node.parent].branch(node.ending[-1])
                    self._sequences[node] = self._job.hold(branch)
            asks[node] = Ask(self._sequence_of(node), [node.query], is_draft=is_draft)
        outcomes = yield list(asks.values())
        for node, ([answer], _) in zip(asks, outcomes, strict=True):
            if is_draft:
                node.guess = answer
            else:
                node.answer = answer
                if self._job.may_guess:
                    self._recall.add(node, answer)

    def _sequence_of(self, node: Node) -> Sequence:
        if node not in self._sequences:
            assert node.parent
            self._sequences[node] = self._job.hold(self._sequences[node.parent].fork())
            self._sequences[node].append(node.ending[-1])
        return self._sequences[node]

    def _keep(self, nodes: list[Node]) -> None:
        for node in self._sequences.keys() - nodes:
            self._job.drop(self._sequences.pop(node))
            if node.answer:  # it would have to run again, before any text after it could
                node.answer, node.children = None, {}
