"""One rank's part of a model in training: its tensors, and the loss of a micro-batch."""

from collections.abc import Callable, Collection
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from mpengine.kernels.interface import Batch, Span
from mpengine.model.config import ModelConfig, Shapes
from mpengine.model.decoder import Decoder, DecoderLayer
from mpengine.model.shard import Shard
from mpengine.mpu.cross_entropy import vocab_parallel_cross_entropy
from mpengine.mpu.group import ModelParallelGroup
from mpengine.training.batches import NO_TARGET, MicroBatch, positions_in
from mpengine.training.lora import LoraShard
from mpengine.training.operators import TrainingOperators
from mpengine.training.slices import slice_of, with_whole_gradient


class TrainingModel(torch.nn.Module):
    """The weights named in `trained` are fp32 parameters. The others are frozen."""

    def __init__(
        self,
        group: ModelParallelGroup,
        config: ModelConfig,
        shapes: Shapes,
        trained: Collection[str],
        values: dict[str, Tensor],
    ) -> None:
        """`values` has this rank's slices, and is emptied as they are copied."""
        super().__init__()
        assert isinstance(group.ops, TrainingOperators)
        self.ops = group.ops
        self.group = group
        self.model_config = config
        self.recomputes = False  # keep only each layer's input, and run it again for its gradient
        self.slices = {
            name: slice_of(name, shape[0], config, group.rank, group.size)
            for name, shape in shapes.items()
        }
        self.trained: dict[str, torch.nn.Parameter] = {}
        self.borrowed: dict[str, torch.nn.Parameter] = {}  # see `set_borrowed_rows_apart`
        self._frozen: dict[str, Tensor] = {}
        for name in shapes:
            stored = values.pop(name)
            if name in trained:
                self.trained[name] = torch.nn.Parameter(self._own_copy(stored, torch.float32))
            else:
                dtype = self.ops.dtype if stored.ndim > 1 else torch.float32
                self._frozen[name] = self._own_copy(stored, dtype)
        self._registered = torch.nn.ParameterList(self.trained.values())
        has_lora = any(name.endswith("lora_a") for name in shapes)
        self._shard = (LoraShard if has_lora else Shard)(group, config, self.tensor, {})

    def _own_copy(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return x.to(self.ops.device, dtype, copy=True, memory_format=torch.contiguous_format)

    def tensor(self, name: str, _rows: slice | None = None) -> Tensor:
        """This rank's slice of a weight, as the forward pass uses it."""
        if name not in self.trained:
            return self._frozen[name]
        weight: Tensor = self.trained[name]
        if name in self.borrowed:
            weight = torch.cat([self.borrowed[name], weight])
        return with_whole_gradient(weight, self.slices[name], self.group)

    def owned(self, name: str, x: Tensor) -> Tensor:
        """The rows that this rank owns, of a tensor in the shape of `trained[name]`."""
        return x if name in self.borrowed else self.slices[name].own(x)

    def set_borrowed_rows_apart(self) -> None:
        """Make each parameter wholly this rank's own, or wholly a copy of an earlier rank's."""
        for name, weight in list(self.trained.items()):
            own = self.slices[name].own(weight.detach())
            if 0 < len(own) < len(weight):
                self.borrowed[name] = torch.nn.Parameter(weight.detach()[: -len(own)].clone())
                self.trained[name] = torch.nn.Parameter(own.clone())
        self._registered = torch.nn.ParameterList([*self.trained.values(), *self.borrowed.values()])

    def train_only_rows(self, name: str, ids: list[int]) -> None:
        """Keep the rest of a table as it is, given that it does not decay."""
        part = self.slices[name]
        is_trained = torch.zeros(part.length, 1, device=self.ops.device)
        is_trained[ids] = 1
        self.trained[name].register_hook(is_trained[part.rows].mul)

    def forward(self, micro_batch: MicroBatch) -> Tensor:
        """The summed loss of its targets."""
        batch, targets = _as_batch(micro_batch, self.ops.device)
        hidden, head = self._decode(batch)
        own_targets = targets - self._shard.vocab.start
        vocab_size = self.model_config.vocab_size
        return vocab_parallel_cross_entropy(hidden, head, own_targets, vocab_size, self.group)

    def logits(self, micro_batch: MicroBatch) -> Tensor:
        """Of this rank's part of the vocabulary, at each row that has a target."""
        batch, _ = _as_batch(micro_batch, self.ops.device)
        hidden, head = self._decode(batch)
        return hidden @ head.to(hidden.dtype).T

    def _decode(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The outputs' final hidden states, and this rank's rows of the head."""
        config = self.model_config
        decoder = Decoder(self.group, config, self._shard, self._make_layer)
        no_cache = torch.empty(config.num_layers, 0)
        hidden = decoder(batch, no_cache, only_outputs=True)
        return hidden.to(self.ops.dtype), decoder.lm_head.table.weight

    def _make_layer(
        self, group: ModelParallelGroup, config: ModelConfig, shard: Shard, index: int
    ) -> Callable[..., Tensor]:
        def run(*inputs: object) -> Tensor:
            # Made only now: autograd goes back in order of making, so the layer's gradients are
            # handed over and freed as soon as it is done.
            return DecoderLayer(group, config, shard, index)(*inputs)  # type: ignore[arg-type]

        if self.recomputes and torch.is_grad_enabled():
            # Stopping early could leave out a sum on one rank that another waits in.
            return partial(checkpoint, run, use_reentrant=False, early_stop=False)
        return run


def _as_batch(micro_batch: MicroBatch, device: torch.device) -> tuple[Batch, Tensor]:
    """The `Batch`, whose outputs are the rows that have a target, and those targets."""
    spans = []
    start = 0
    for length in micro_batch.lengths:
        spans.append(Span(slice(start, start + length), length, table_start=0))
        start += length
    positions = torch.from_numpy(positions_in(micro_batch.lengths))
    targets = torch.from_numpy(micro_batch.targets)
    outputs = (targets != NO_TARGET).nonzero()[:, 0]
    no_blocks = torch.empty(0)
    batch = Batch(
        tokens=torch.from_numpy(micro_batch.tokens).to(device),
        positions=positions.to(device),
        table_starts=no_blocks,
        origins=no_blocks,
        blocks=no_blocks,
        outputs=outputs.to(device),
        spans=spans,
        window=max(micro_batch.lengths),
    )
    return batch, targets[outputs].to(device)
