"""Beam search, with the semantics of transformers."""

from typing import NamedTuple, TypeAlias

from mpengine.decoding.blocks import BlockPool
from mpengine.decoding.continuation import Continuation, Task
from mpengine.decoding.job import Ask, Job, Steps
from mpengine.decoding.request import Chunk, Request
from mpengine.decoding.sequence import Sequence
from mpengine.kernels.interface import MOST_LISTED

Trail: TypeAlias = "tuple[Trail, Chunk] | None"  # newest first, so that beams share their past


class _Beam(NamedTuple):
    score: float  # the summed log-probability
    sequence: Sequence
    text: Continuation
    trail: Trail


class BeamSearch(Job):
    def __init__(self, request: Request, task: Task) -> None:
        super().__init__(request, task.window, task.most_tokens)
        self._task, self.width = task, task.params.num_beams

    def run(self, pool: BlockPool) -> Steps:
        task, params, width = self._task, self._task.params, self.width
        # Enough that `width` go on, even if every beam's end tokens lead.
        breadth = min(width * max(2, 1 + len(task.end_ids)), MOST_LISTED)
        penalized = params.repetition_penalty != 1

        def ask(beam: _Beam) -> Ask:
            query = beam.text.query(top_k=breadth, logprobs=True, penalize_logprobs=penalized)
            return Ask(beam.sequence, [query])

        root = self.hold(Sequence(pool, self.window, task.prompt.ids))
        beams = [_Beam(0.0, root, Continuation(task, self.request.seeds[0]), None)]
        finished: list[tuple[float, Trail]] = []

        while beams:
            outcomes = yield list(map(ask, beams))
            candidates = [
                (beam.score + gain, beam, answer, index)
                for beam, ([answer], _) in zip(beams, outcomes, strict=True)
                for index, gain in enumerate(answer.scores if penalized else answer.logits)
            ]
            candidates.sort(key=lambda candidate: -candidate[0])
            scale = (beams[0].text.length + 1) ** params.length_penalty
            parents, beams = beams, []
            for place, (score, parent, answer, index) in enumerate(candidates[:breadth]):
                if len(beams) == width:
                    break
                text, token = parent.text.fork(), answer.ids[index]
                trail = (parent.trail, text.add(token, answer.logits[index], answer.alternatives))
                if not text.finish_reason:
                    beams.append(_Beam(score, self.hold(parent.sequence.fork()), text, trail))
                    beams[-1].sequence.append(token)
                elif place < width:
                    finished.append((score / scale, trail))
            for parent in parents:
                self.drop(parent.sequence)
                if not candidates:  # every token is banned
                    finished.append((parent.score / scale, (parent.trail, parent.text.end("stop"))))
            finished = sorted(finished, key=lambda entry: -entry[0])[:width]
            if beams and len(finished) == width and beams[0].score / scale <= finished[-1][0]:
                break

        for sample in range(params.num_samples):
            chunks = (
                _unwind(finished[sample][1])
                if sample < len(finished)
                else [Chunk(0, "", finish_reason="stop")]
            )
            for chunk in chunks:
                self.request.emit(chunk, sample)


def _unwind(trail: Trail) -> list[Chunk]:
    chunks = []
    while trail:
        trail, chunk = trail
        chunks.append(chunk)
    return chunks[::-1]
