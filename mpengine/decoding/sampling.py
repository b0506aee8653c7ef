"""Sampling and greedy decoding."""

from collections import deque

from mpengine.decoding.blocks import BlockPool
from mpengine.decoding.continuation import Continuation, Task
from mpengine.decoding.job import Ask, Job, Steps
from mpengine.decoding.request import Request
from mpengine.decoding.seeds import derive
from mpengine.decoding.sequence import Sequence
from mpengine.model.plan import Query
from mpengine.options import SamplingParams

_COLDEST = 1e-6  # a lower temperature is greedy


def sampling_query(text: Continuation, params: SamplingParams, *seed: int) -> Query:
    if params.temperature < _COLDEST:
        return text.query()._replace(top_k=1)
    return text.query()._replace(
        top_k=params.top_k,
        temperature=params.temperature,
        top_p=params.top_p or 1.0,
        key=derive(*seed, text.length),
    )


class Sampling(Job):
    """Samples fork one prefill of the prompt. Those beyond the batch start as others end."""

    def __init__(self, request: Request, task: Task, batch_size: int, cache_blocks: int) -> None:
        super().__init__(request, task.window, task.most_tokens)
        self._task = task
        samples, room = task.params.num_samples, cache_blocks // self.blocks_each
        self.width = min(samples, batch_size, room)
        if self.width < samples and room > 1:
            self.width, self.spare = min(self.width, room - 1), 1

    def run(self, pool: BlockPool) -> Steps:
        task, request = self._task, self.request
        root = self.hold(Sequence(pool, self.window, task.prompt.ids))
        waiting = deque(range(task.params.num_samples))
        running: dict[int, tuple[Sequence, Continuation]] = {}
        if self.width + self.spare > 1:
            yield [Ask(root, [])]
        while waiting or running:
            yield from self.wait_for_reader()
            while waiting and len(running) < self.width:
                running[waiting.popleft()] = self.hold(root.fork()), Continuation(task)
                if not waiting:
                    self.drop(root)
            if not waiting:
                self.width, self.spare = len(running), 0
            outcomes = yield [
                Ask(sequence, [sampling_query(text, task.params, request.seeds[sample])])
                for sample, (sequence, text) in running.items()
            ]
            for (sample, (sequence, text)), outcome in zip(
                list(running.items()), outcomes, strict=True
            ):
                [answer] = outcome.answers
                if answer.ids:
                    request.emit(text.add(answer.ids[0], answer.logits[0], sample))
                else:  # every token is banned
                    request.emit(text.end("stop", sample))
                if text.finish_reason:
                    self.drop(running.pop(sample)[0])
                else:
                    sequence.append(answer.ids[0])
