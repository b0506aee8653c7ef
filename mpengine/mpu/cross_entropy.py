"""The loss of a head whose vocabulary is split across ranks. No rank ever sees all the logits.

loss = Σ rows (logsumexp(X Eᵀ) − (X Eᵀ)[target]), with E split by rows. For each row, the ranks
exchange only their own logsumexp and the target's logit.

The head's product is part of the loss. Logits are made for a few rows at a time, turned into their
gradient in place, and used up at once, so a batch's logits are never held.
"""

from typing import Any

import torch
from torch import Tensor

from mpengine.mpu.group import ModelParallelGroup
from mpengine.mpu.mappings import copy_to_model_parallel_region

_CHUNK_ROWS = 512  # enough arithmetic to pay for one pass over the head and its gradient
_GPU_CHUNK_LOGITS = 1 << 26
_CPU_BLOCK_LOGITS = 1 << 17  # in fp32 these stay in a core's own cache through the softmax


def chunk_rows(vocab_size: int, device: str) -> int:
    """The rows whose logits are held at once. A GPU needs many, to outlast Python's launches."""
    return max(_CHUNK_ROWS, _GPU_CHUNK_LOGITS // vocab_size) if device == "cuda" else _CHUNK_ROWS


def vocab_parallel_cross_entropy(
    hidden: Tensor,  # [rows, hidden], the same on every rank; products are taken in its dtype
    table: Tensor,  # [own ids, hidden]
    targets: Tensor,  # [rows], as indices into this rank's table: most lie outside it
    vocab_size: int,  # of all the ranks together
    group: ModelParallelGroup,
) -> Tensor:
    """Summed over the rows, and the same on every rank."""
    hidden = copy_to_model_parallel_region(hidden, group)
    if not torch.is_grad_enabled():
        table = table.detach()
    return _CrossEntropy.apply(hidden, table, targets, vocab_size, group)


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, hidden: Tensor, table: Tensor, targets: Tensor, vocab_size: int,
        group: ModelParallelGroup,
    ) -> Tensor:  # fmt: skip
        weight = table.to(hidden.dtype)
        hidden_gradient = torch.empty_like(hidden) if context.needs_input_grad[0] else None
        table_gradient = torch.zeros_like(table) if context.needs_input_grad[1] else None
        loss = hidden.new_zeros((), dtype=torch.float32)
        step = chunk_rows(vocab_size, hidden.device.type)
        for start in range(0, len(hidden), step):
            rows = slice(start, start + step)
            logits = hidden[rows] @ weight.T
            loss += _loss_and_gradient(logits, targets[rows], group)
            if hidden_gradient is not None:
                torch.mm(logits, weight, out=hidden_gradient[rows])
            if table_gradient is not None:
                table_gradient += logits.T @ hidden[rows]
        context.gradients = [hidden_gradient, table_gradient]
        return loss

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [None if x is None else x.mul_(scale) for x in context.gradients]
        del context.gradients  # so that autograd may keep these tensors instead of copying them
        return *gradients, None, None, None


def _loss_and_gradient(logits: Tensor, targets: Tensor, group: ModelParallelGroup) -> Tensor:
    """The summed loss. The logits are replaced by their gradient: softmax − one-hot."""
    rows = torch.arange(len(logits), device=logits.device)
    columns = targets.clamp(0, logits.shape[1] - 1)
    is_own = columns == targets
    target_logits = logits[rows, columns].float() * is_own
    own_totals = _softmax_in_place(logits)

    # Each rank fills a row of its own, so one sum brings every rank's total.
    exchange = own_totals.new_zeros(group.size + 1, len(logits))
    exchange[group.rank] = own_totals
    exchange[-1] = target_logits
    group.communicator.all_reduce(exchange)
    totals = exchange[:-1].logsumexp(0)
    losses = totals - exchange[-1]

    if group.size > 1:
        logits *= (own_totals - totals).exp()[:, None]
    at_targets = torch.where(is_own, torch.expm1(-losses), logits[rows, columns])
    logits[rows, columns] = at_targets.to(logits.dtype)
    return losses.sum()


def _softmax_in_place(logits: Tensor) -> Tensor:
    """Returns each row's logsumexp, in fp32."""
    block_rows = len(logits)
    if logits.is_cpu:
        block_rows = max(1, _CPU_BLOCK_LOGITS // logits.shape[1]) * torch.get_num_threads()
    totals = []
    for block in logits.split(block_rows):
        wide = block.float()
        probabilities = wide.softmax(1)
        totals.append(wide.amax(1) - probabilities.amax(1).log())
        block.copy_(probabilities)
    return torch.cat(totals)
