"""What steps cost on this machine, as measured while they run."""

from collections import defaultdict

from mpengine.model.plan import Plan

_DRAFT_MODEL = -1  # in place of a depth: a step of the draft model
_FIRST_TIMINGS = 3  # the fastest is taken, since the first step of a shape also records it

# A slow step is mostly another program's doing, so it is believed less than a fast one, and only up
# to a point.
_WEIGHT_OF_FASTER = 0.5
_WEIGHT_OF_SLOWER = 0.1
_MOST_BELIEVED_SLOWDOWN = 1.3
# Much of any change is the machine's, so the other depths' times change too, by this power of it.
_SHARED_CHANGE = 0.6

# If one draft token makes a step this many times as slow, its gain cannot pay for finding it.
_COMPUTE_BOUND_RATIO = 1.6
_RETIMING_STEPS = 256  # that verdict is dropped this often, in case it was only a busy moment


class StepCosts:
    """For steps of one width. A step of depth d has width * (1 + d) rows. A plain one is 0."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._seconds: dict[int, float] = {}  # by depth
        self._first_timings: defaultdict[int, list[float]] = defaultdict(list)
        self.real_steps = 0
        self.is_compute_bound = False

    def seconds_to_verify(self, depth: int) -> float | None:
        """The seconds of a real step with this many draft tokens a sequence, if it is known."""
        return self._seconds.get(depth)

    def seconds_to_draft(self) -> float:
        """The seconds of a step of the draft model: 0 until it is known, so that it gets tried."""
        return self._seconds.get(_DRAFT_MODEL, 0.0)

    def observe(self, plan: Plan, seconds: float) -> None:
        rows = 0
        for segment in plan.segments:
            if len(segment.tokens) != len(segment.queries):
                return  # a prefill
            rows += len(segment.tokens)
        if not rows:
            return
        if not plan.is_draft:
            self.real_steps += 1
            if self.is_compute_bound and self.real_steps % _RETIMING_STEPS == 0:
                del self._seconds[1]

        depth = _DRAFT_MODEL if plan.is_draft else max(0, round(rows / self._width) - 1)
        if depth in self._seconds:
            self._update(depth, seconds)
        else:
            self._add_first_timing(depth, seconds)
        plain = self._seconds.get(0)
        with_one_draft = self._seconds.get(1, 0.0)
        self.is_compute_bound = plain is not None and with_one_draft > _COMPUTE_BOUND_RATIO * plain

    def _add_first_timing(self, depth: int, seconds: float) -> None:
        self._first_timings[depth].append(seconds)
        if len(self._first_timings[depth]) == _FIRST_TIMINGS:
            self._seconds[depth] = min(self._first_timings.pop(depth))

    def _update(self, depth: int, seconds: float) -> None:
        ratio = min(seconds / self._seconds[depth], _MOST_BELIEVED_SLOWDOWN)
        weight = _WEIGHT_OF_FASTER if ratio < 1 else _WEIGHT_OF_SLOWER
        change = 1 + (ratio - 1) * weight
        shared_change = change**_SHARED_CHANGE
        for other in self._seconds:
            self._seconds[other] *= change if other == depth else shared_change
