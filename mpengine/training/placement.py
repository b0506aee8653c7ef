"""From the options and the hosts: how the model is laid on the ranks, and whether it fits."""

import logging
import math
from importlib.util import find_spec

import torch

from mpengine.errors import InputError
from mpengine.options.training import Recipe, RunOptions
from mpengine.runtime.groups import Groups, choose_group_size
from mpengine.runtime.setup import Host, choose_device, memory_of_ranks
from mpengine.training.base import Base
from mpengine.training.memory import Workload, fit_into_memory
from mpengine.training.optimizer import OptimizerSettings
from mpengine.training.plan import TrainingPlan
from mpengine.training.rank import TrainingSetup

_DEFAULT_ZERO_STAGE = 2

_log = logging.getLogger(__name__)


def group_size_for(processes: int, options: RunOptions, base: Base) -> int:
    model_parallel = options.model_parallel
    if options.replicas:
        model_parallel = model_parallel or max(processes // options.replicas, 1)
        if model_parallel * options.replicas != processes:
            raise InputError(
                f"{processes} processes are not {options.replicas} replicas of {model_parallel}"
            )
    return choose_group_size(processes, model_parallel, base.blueprint.config)


def zero_stage_for(replicas: int, options: RunOptions) -> int | None:
    stage = options.zero or (_DEFAULT_ZERO_STAGE if replicas > 1 else None)
    if stage and not find_spec("deepspeed"):
        raise InputError("replicas and ZeRO need DeepSpeed: pip install 'mpengine[deepspeed]'")
    return stage


def place(
    groups: Groups, base: Base, plan: TrainingPlan, recipe: Recipe, options: RunOptions
) -> tuple[TrainingSetup, int]:
    """The setup, and the tokens of a micro-batch."""
    hosts: list[Host] = groups.everyone.call("describe")
    device = choose_device(options.rank_options(), hosts)
    precision = options.precision
    if precision is None:
        precision = "bf16" if all(groups.everyone.call("has_fast_bf16", device)) else "fp32"
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32

    replicas = len(groups.replicas)
    trained = sum(math.prod(base.shapes[name]) for name in base.trained)
    workload = Workload(
        config=base.config,
        trained=trained,
        frozen=sum(map(math.prod, base.shapes.values())) - trained,
        longest=base.most_tokens,
        element_bytes=dtype.itemsize,
        group_size=len(hosts) // replicas,
        replicas=replicas,
        device=device,
    )
    memory = min(memory_of_ranks(hosts, device))
    fit = fit_into_memory(workload, memory, device, options)
    _log.info(
        "training %s weights in %s on %s, in %d replica(s) of %d rank(s)%s",
        f"{trained:,}", precision, device, replicas, workload.group_size,
        ", recomputing activations" if fit.recomputes else "",
    )  # fmt: skip
    setup = TrainingSetup(
        options=options.rank_options().replace(device=device),
        hosts=hosts,
        group_size=workload.group_size,
        config=base.config,
        shapes=base.shapes,
        trained=base.trained,
        trained_rows=base.trained_rows,
        dtype=dtype,
        recomputes=fit.recomputes,
        dropout=recipe.dropout,
        optimizer=OptimizerSettings(plan.optimizer, plan.weight_decay),
        zero_stage=zero_stage_for(replicas, options),
    )
    return setup, fit.micro_batch_tokens
