"""Continuous batching: admit jobs, run one step of their asks, and give them the outcomes."""

import time
from collections import deque
from collections.abc import Callable

from mpengine.decoding.admission import Admission
from mpengine.decoding.blocks import BlockPool, blocks_for
from mpengine.decoding.job import Job, drafts_first
from mpengine.decoding.packing import PackedStep
from mpengine.decoding.progress import OpenAsk, Run
from mpengine.decoding.speculation.speculator import Speculator
from mpengine.errors import InputError
from mpengine.kernels.interface import BLOCK_TOKENS
from mpengine.model.plan import Features, Limits, Outcome, Plan


class Scheduler:
    """For one copy of the model. Other threads may only `add` jobs and count them."""

    def __init__(
        self, execute: Callable[[Plan], list[Outcome]], limits: Limits, features: Features
    ) -> None:
        self._execute = execute
        self._step_tokens = limits.step_tokens
        self.pool = BlockPool(limits.cache_blocks, features.prefix_cache)
        self._speculator = Speculator(features)
        self._admission = Admission(self.pool, limits.batch_size)
        self._arrivals: deque[Job] = deque()
        self._parked: list[Run] = []  # streams whose readers are behind; they hold no blocks

    def __len__(self) -> int:
        """The jobs that are running or want to."""
        return self.running_jobs + self.waiting_jobs

    @property
    def running_jobs(self) -> int:
        return len(self._admission.running)

    @property
    def waiting_jobs(self) -> int:
        return len(self._arrivals) + len(self._admission.waiting)

    def add(self, job: Job) -> None:
        """Sequences can take turns in the cache, so a job fits if its longest one does."""
        blocks = blocks_for(job.longest_sequence)
        if blocks > self.pool.size:
            raise InputError(f"this request needs a cache_size of {blocks * BLOCK_TOKENS} tokens")
        self._arrivals.append(job)

    def abandon(self, error: Exception) -> None:
        """Fail every request."""
        for run in (*self._admission.running, *self._admission.waiting, *self._parked):
            run.request.finish(error)
        while self._arrivals:
            self._arrivals.popleft().request.finish(error)

    def step(self) -> bool:
        """Run one step, or return False if there is nothing to do."""
        start_time = time.perf_counter()
        admission = self._admission
        self._enqueue_arrivals()
        runs = self._clear_places()
        if admission.waiting:
            admission.admit()
            runs = admission.running.copy()
        self._speculator.jobs = [run.job for run in runs] if len(runs) == len(self) else []
        if not runs:
            return False

        packed = PackedStep(drafts_first(runs, Run.is_drafting), self._step_tokens)
        if packed.plan.segments:
            packed.record(self._execute(packed.plan))
        if packed.prefills:  # a waiting job may be able to share what they published
            admission.search_again()
        if admission.waiting and not runs[0].unanswered:
            admission.count_round()
        for run in runs:
            if not run.unanswered:
                run.resume()
        self._speculator.report_step(packed.plan, time.perf_counter() - start_time)
        if packed.starved:
            self._free_blocks_for(packed.starved, is_stuck=not packed.plan.segments)
        return True

    def _enqueue_arrivals(self) -> None:
        """New jobs, and parked ones whose readers have caught up or gone."""
        admission = self._admission
        while self._arrivals:
            job = self._arrivals.popleft()
            rounds = job.run(self.pool, self._speculator)
            admission.enqueue(Run(job, rounds, self.pool, next(admission.tickets)))
        for run in self._parked.copy():
            if run.request.done or not run.is_paused:
                self._parked.remove(run)
                admission.enqueue(run)

    def _clear_places(self) -> list[Run]:
        """Remove finished jobs, and paused ones if others wait. Returns those that can go on."""
        active = []
        for run in self._admission.running.copy():
            if run.request.done:
                self._admission.running.remove(run)
                run.close()
            elif not run.is_paused:
                active.append(run)
            elif self._admission.waiting:
                self._park(run)
        return active

    def _park(self, run: Run) -> None:
        self._admission.running.remove(run)
        run.preempt()
        self._parked.append(run)

    def _free_blocks_for(self, starved: OpenAsk, is_stuck: bool) -> None:
        """Between steps, never while one is packed: a segment may be about to copy from a block.

        The first running job is never preempted for blocks, so it always gets to its end.
        """
        running = self._admission.running
        paused = [run for run in running if run.is_paused]
        if paused:
            self._park(paused[-1])
        elif any(run.request.done for run in running):
            return  # its blocks may be enough
        elif len(running) > 1:
            self._admission.preempt_last()
        elif is_stuck:
            starved.run.make_room_for(starved)
