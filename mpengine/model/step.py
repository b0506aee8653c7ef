"""One rank's execution of a plan: the forward pass over its cache, then its shortlists."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from mpengine.kernels.interface import BLOCK_TOKENS, Forward, Ids
from mpengine.model.buckets import Shape, bucket, shape_of
from mpengine.model.calibration import arbitrary_tokens
from mpengine.model.config import ModelConfig
from mpengine.model.decoder import Decoder
from mpengine.model.inputs import Inputs
from mpengine.model.plan import Limits, Plan, Segment
from mpengine.model.shard import Shard
from mpengine.model.shortlist import Shortlister, Shortlists
from mpengine.mpu.group import ModelParallelGroup

MOST_RECORDINGS = 512  # one for each shape of step; the least recently used is dropped


class Reply(NamedTuple):
    shortlists: Shortlists
    hidden: list[NDArray[np.float32]]  # for each segment that wants it, from a group's first rank

    def __reduce__(self) -> tuple[Any, ...]:
        """The lists travel as bare bytes: pickling an array would take longer than the trip."""
        lists, whole_rows, alternatives = self.shortlists
        rest = [whole_rows, alternatives]
        return _reply_from_bytes, (lists.tobytes(), lists.shape, rest, self.hidden)


def _reply_from_bytes(data: bytes, shape: tuple[int, int], rest: list[Any], hidden: Any) -> Reply:
    return Reply(Shortlists(np.ndarray(shape, np.float32, data), *rest), hidden)


class ForwardPass(NamedTuple):
    hidden: Tensor  # after the final norm: of every row if the shape wants that, else the outputs'
    output_hidden: Tensor
    logits: Tensor  # [outputs, own ids]


class StepResult(NamedTuple):
    hidden: Tensor
    logits: Tensor
    shortlists: Tensor


class Step:
    """Holds this rank's weights and cache. Each shape of step is recorded once, and replayed."""

    def __init__(
        self,
        group: ModelParallelGroup,
        config: ModelConfig,
        shard: Shard,
        limits: Limits,
        forbidden: Ids,
    ) -> None:
        self.ops = ops = group.ops
        self.decoder = Decoder(group, config, shard)
        self._is_first_rank = group.rank == 0
        self._vocab_size = config.vocab_size
        self._limits = limits
        self._inputs = Inputs(limits, ops.device)
        self._shortlister = Shortlister(
            ops.device, self.decoder.vocab, config.vocab_size, forbidden, bucket(limits.step_tokens)
        )
        # One more block than plans use, for padding rows to write to.
        blocks = limits.cache_blocks + 1
        self._cache = ops.allocate_cache(config.num_layers, blocks, self.decoder.heads)
        self._recording = lru_cache(MOST_RECORDINGS)(self._record)

    def __call__(self, plan: Plan) -> Reply:
        hidden, logits, shortlists = self.run(plan)
        wanted_hidden = [
            hidden[self._inputs.spans[index].rows].cpu().numpy().copy()
            for index, segment in enumerate(plan.segments)
            if segment.wants_hidden and self._is_first_rank
        ]
        return Reply(self._shortlister.collect(plan.queries(), logits, shortlists), wanted_hidden)

    def run(self, plan: Plan) -> StepResult:
        """The results are good until the next run."""
        shape = self.stage(plan)
        self._shortlister.stage(plan.queries(), shape.outputs)
        return StepResult(*self._recording(shape)())

    def stage(self, plan: Plan) -> Shape:
        """Put the forward pass's inputs in place."""
        self.ops.copy_blocks(self._cache, plan.copies())
        shape = shape_of(plan, self.ops.capabilities.wants_buckets)
        self._inputs.stage(plan.segments, shape)
        return shape

    def _record(self, shape: Shape) -> Forward:
        def whole_step() -> StepResult:
            forward = self._forward(shape)
            return StepResult(forward.hidden, forward.logits, self._shortlist(forward))

        return self.ops.capture(whole_step, shape.is_draft, shape.is_padded)

    def _forward(self, shape: Shape) -> ForwardPass:
        batch = self._inputs.batch(shape)
        hidden = self.decoder(batch, self._cache, only_outputs=not shape.wants_hidden)
        output_hidden = self.ops.take(hidden, batch.outputs) if shape.wants_hidden else hidden
        return ForwardPass(hidden, output_hidden, self.decoder.lm_head.logits(output_hidden))

    def _shortlist(self, forward: ForwardPass) -> Tensor:
        head = forward.output_hidden, self.decoder.lm_head.table
        return self.ops.shortlist(forward.logits, self._shortlister.inputs, head)

    def calibrate_head(self) -> None:
        """Let a screened head find its outlier channels, on arbitrary tokens."""
        count = min(BLOCK_TOKENS, self._limits.window)
        tokens = arbitrary_tokens(self._vocab_size, count)
        segment = Segment(tokens, start=0, blocks=[0], queries=[], wants_hidden=True)
        hidden = self.run(Plan([segment])).hidden
        # The state at a text's first position is unlike any later one.
        self.ops.calibrate_head(self.decoder.lm_head.table, hidden[1:count])
