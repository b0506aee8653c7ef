"""One copy of the model as rank 0 drives it: plan a step, broadcast it, merge the replies."""

import threading

from mpengine.decoding.job import Job
from mpengine.decoding.scheduler import Scheduler
from mpengine.errors import EngineError
from mpengine.model.merger import Merger
from mpengine.model.plan import NO_HIDDEN, Features, Limits, Outcome, Plan
from mpengine.model.step import Reply
from mpengine.runtime.worker_group import WorkerGroup


class Replica:
    """Steps run on a thread of their own, where Ctrl-C cannot land in the middle of one."""

    def __init__(
        self, workers: WorkerGroup, merger: Merger, limits: Limits, features: Features
    ) -> None:
        self.workers = workers
        self.scheduler = Scheduler(self.execute, limits, features)
        self._merger = merger
        self._has_work = threading.Event()
        self._error: EngineError | None = None
        self._error_lock = threading.Lock()  # so that no job is added after the last is abandoned
        self._thread = threading.Thread(target=self._run_steps, name="mpengine-steps", daemon=True)
        self._thread.start()

    def execute(self, plan: Plan) -> list[Outcome]:
        replies: list[Reply] = self.workers.call("step", plan)
        answers = iter(self._merger(plan.queries(), [reply.shortlists for reply in replies]))
        hidden = iter(replies[0].hidden)
        return [
            Outcome(
                [next(answers) for _ in segment.queries],
                next(hidden) if segment.wants_hidden else NO_HIDDEN,
            )
            for segment in plan.segments
        ]

    def submit(self, job: Job) -> None:
        job.request.wake_engine = self._has_work.set
        with self._error_lock:
            if self._error:
                raise EngineError(str(self._error))
            self.scheduler.add(job)
        self._has_work.set()

    def _run_steps(self) -> None:
        world = self.workers.world
        try:
            while True:
                self._has_work.clear()
                if self._error:
                    break
                if not self.scheduler.step():
                    self._has_work.wait()
        except Exception as error:
            world.fail(str(error) if isinstance(error, EngineError) else repr(error))
            self.stop(world.failure or "").__cause__ = error
        assert self._error
        self.scheduler.abandon(self._error)

    def stop(self, cause: str) -> EngineError:
        """After this step, fail every request. Returns their error, which has the first cause."""
        with self._error_lock:
            self._error = self._error or EngineError(cause)
        self._has_work.set()
        return self._error

    def join(self) -> None:
        if threading.current_thread() is not self._thread:
            self._thread.join()
