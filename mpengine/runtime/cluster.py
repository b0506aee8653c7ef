"""A model loaded on all the ranks of a world: from checking the options to the first step."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numba.core import event

from mpengine.checkpoint import open_checkpoint
from mpengine.decoding.job import Job
from mpengine.kernels.backends import fastest_on_cpu
from mpengine.kernels.cpu.jit import CompileNotice
from mpengine.kernels.interface import OperatorSettings
from mpengine.model.calibration import measure_input_powers
from mpengine.model.config import ModelConfig
from mpengine.model.merger import Merger
from mpengine.model.plan import Plan, Query, Segment
from mpengine.options import EngineOptions
from mpengine.runtime.agreement import ranks_without_model
from mpengine.runtime.groups import Groups, choose_group_size
from mpengine.runtime.limits import choose_limits, longest_window
from mpengine.runtime.link_speed import adapt_to_link
from mpengine.runtime.rank import Rank
from mpengine.runtime.replica import Replica
from mpengine.runtime.setup import Host, Setup, choose_back_end, choose_features, needs_input_powers
from mpengine.runtime.worker_group import WorkerGroup
from mpengine.runtime.world import World
from mpengine.text.families import open_tokenizer

_SLOW_LOAD_WEIGHTS = 300_000_000  # a larger model shows a progress bar


class Cluster:
    def __init__(self, world: World, options: EngineOptions) -> None:
        """Checks all that can be checked without the other ranks or the weights' values."""
        self.options = options
        self.checkpoint = open_checkpoint(options)
        self.config = self.checkpoint.config
        self.defaults = self.checkpoint.generation_defaults
        self.group_size = choose_group_size(world.size, options.model_parallel, self.config)
        longest_window(options, self.config)
        self.tokenizer = open_tokenizer(self.checkpoint, options)

        self.replicas: list[Replica] = []
        self.local_rank = Rank(world.watchdog)
        self._world = world
        self._groups: Groups | None = None

    def start(self) -> None:
        self._groups = groups = Groups(self._world, self.local_rank, self.group_size)
        setup = self._decide_setup(groups.everyone.call("describe"))
        self.limits = setup.limits
        self._world.on_failure.append(self._abort)
        groups.configure(setup)
        lacking = ranks_without_model(groups, self.checkpoint, self.options)
        with event.install_listener("numba:compile", CompileNotice()):
            if all(groups.everyone.call("restore", self.checkpoint.files_stamp())):
                groups.everyone.call("load", {}, lacking)
            else:
                self._pack(groups, setup, lacking)
            for workers in groups.replicas:
                hosts = len({groups.places[rank] for rank in workers.ranks})
                self._start_replica(workers, setup, hosts)

    def _pack(self, groups: Groups, setup: Setup, lacking: set[int]) -> None:
        with _loading_bar(self.config) as self.local_rank.on_read:
            input_powers = {}
            if needs_input_powers(setup):
                input_powers = measure_input_powers(self.config, self.checkpoint.read)
            groups.everyone.call("load", input_powers, lacking)
        for workers in groups.replicas:
            workers.call("calibrate")
        groups.everyone.call("store")

    def _decide_setup(self, hosts: list[Host]) -> Setup:
        self.options = options = choose_back_end(self.options, hosts)
        return Setup(
            options=self.checkpoint.pin(options),
            config=self.config,
            limits=choose_limits(options, self.config, hosts, self.group_size),
            features=choose_features(options, self.config),
            forbidden=np.array(self.tokenizer.forbidden_ids(self.config.vocab_size), np.int64),
            group_size=self.group_size,
            hosts=hosts,
        )

    def _start_replica(self, workers: WorkerGroup, setup: Setup, hosts: int) -> None:
        cpu_ops = fastest_on_cpu()(OperatorSettings("fp32", torch.device("cpu")))
        merger = Merger(
            cpu_ops, self.config.vocab_size, setup.forbidden,
            ranks=self.group_size, most_rows=setup.limits.step_tokens,
        )  # fmt: skip
        replica = Replica(workers, merger, setup.limits, setup.features)
        self.replicas.append(replica)

        # Compile or load every kernel now, so that no request's time includes it.
        query = Query(top_k=2, temperature=1.0, logprobs=True)
        segment = Segment(tokens=[0], start=0, blocks=[0], queries=[query], wants_hidden=False)
        replica.execute(Plan([segment]))
        if setup.features.draft_model:
            replica.execute(Plan([segment], is_draft=True))
        if hosts > 1:
            adapt_to_link(replica, hosts, self.config, Plan([segment]))

    def submit(self, job: Job) -> None:
        min(self.replicas, key=lambda replica: len(replica.scheduler)).submit(job)

    @property
    def cache_blocks_used(self) -> int:
        return sum(replica.scheduler.pool.used for replica in self.replicas)

    def _abort(self) -> None:
        for replica in self.replicas:
            replica.stop(self._world.failure or "")

    def close(self) -> None:
        self._world.watchdog.hurry()  # or a stopped rank would hold this up for the whole timeout
        for replica in self.replicas:
            replica.stop("the engine is closed")
        for replica in self.replicas:
            replica.join()
        if self._abort in self._world.on_failure:
            self._world.on_failure.remove(self._abort)
        if self._groups:
            self._groups.close()


@contextmanager
def _loading_bar(config: ModelConfig) -> Iterator[Callable[[], None]]:
    """Gives what to call for each weight that is read."""
    if config.weight_count < _SLOW_LOAD_WEIGHTS:
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(file=sys.stderr)) as bar:
        label = f"loading {config.weight_count / 1e9:.1f}B weights"
        task = bar.add_task(label, total=len(config.weight_shapes()))
        yield lambda: bar.advance(task)
