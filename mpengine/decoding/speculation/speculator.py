"""Whether a job may speculate now, and what has been learnt for each shape of step."""

from mpengine.decoding.job import Job
from mpengine.decoding.speculation.policy import Policy
from mpengine.model.plan import Features, Plan

MOST_CHAINS = 4  # with more sequences, a step is bound by arithmetic and has no rows to spare
_SHORT_PAST = 512  # tokens; each further range is twice as long as the last


class Speculator:
    """One for each scheduler. Its policies outlive jobs, since they describe the machine."""

    def __init__(self, features: Features) -> None:
        self._features = features
        # By the widths of a step and of a drafter, and by the range of the longest past.
        self._policies: dict[tuple[int, int, int], Policy] = {}
        self.jobs: list[Job] = []  # that are running, unless another waits or is paused
        self._timed: Policy | None = None  # the latest to be asked for, while its jobs last
        self._timed_jobs: list[Job] = []

    def policy_for(self, width: int) -> Policy | None:
        """None if speculation is off for this round. `width` is the sequences of one drafter.

        Asking also starts the timing of the steps, which the policy goes by.
        """
        if not self._features.speculation or not 0 < len(self.jobs) <= MOST_CHAINS:
            return None
        step_width = self._step_width()
        are_chains = all(each.drafts_chains for each in self.jobs)
        if step_width != width and not (are_chains and step_width <= MOST_CHAINS):
            return None
        key = step_width, width, self._length_range()
        if key not in self._policies:
            self._policies[key] = Policy(step_width, self._features.draft_model)
        self._timed = policy = self._policies[key]
        self._timed_jobs = self.jobs
        return None if policy.costs.is_compute_bound else policy

    def _step_width(self) -> int:
        return sum(job.width for job in self.jobs)

    def _length_range(self) -> int:
        """Attention makes a long past's steps several times as slow, so they are timed apart."""
        lengths = (each.tokens.length for job in self.jobs for each in job.sequences)
        return (max(lengths, default=0) // _SHORT_PAST).bit_length()

    def report_step(self, plan: Plan, seconds: float) -> None:
        """`seconds` includes the jobs' own work, which counts on a small model."""
        if self._timed is None:
            return
        are_same = self.jobs == self._timed_jobs and self._step_width() == self._timed.width
        if are_same and not any(job.request.done for job in self.jobs):
            self._timed.costs.observe(plan, seconds)
        else:
            self._timed = None
            self._timed_jobs = []
