"""A model with no arithmetic, for testing the scheduler alone, in the test's own thread.

Its cache holds a checksum of each token's whole prefix, and its answers are a function of what it
reads there. So a block that is shared, copied, evicted or overwritten wrongly fails at once.
"""

from functools import lru_cache

import numpy as np

from mpengine import SamplingParams
from mpengine.decoding.continuation import Task
from mpengine.decoding.jobs import generation_job
from mpengine.decoding.request import Request
from mpengine.decoding.scheduler import Scheduler
from mpengine.decoding.scoring import Scoring
from mpengine.decoding.window import Window
from mpengine.kernels.interface import BLOCK_TOKENS
from mpengine.kernels.masks import pack_mask, unpack_mask
from mpengine.model.plan import NO_HIDDEN, Candidates, Features, Limits, Outcome
from mpengine.text.prompt import Prompt

NOISE = np.random.default_rng(0).standard_normal(1 << 16)


def checksum(previous, token):
    return hash((previous, token))


def noise(key, size):
    start = key % (len(NOISE) - size)
    return NOISE[start : start + size]


class FakeModel:
    def __init__(self, vocab_size, limits, copies_in_order):
        self.vocab_size = vocab_size
        self.limits = limits
        self.copies_in_order = copies_in_order  # as the CPU does; a GPU makes all copies first
        self.cache = {}  # by block: (token, checksum, whether the real model wrote it) in each slot
        self.plans = []

    def __call__(self, plan):
        self.plans.append(plan)
        assert 0 < sum(len(s.tokens) for s in plan.segments) <= self.limits.step_tokens
        if not self.copies_in_order:
            copies = plan.copies()
            assert not {source for source, _ in copies} & {target for _, target in copies}
            for source, target in copies:
                self.cache[target] = self.cache[source].copy()
        return [self._run(segment, plan.is_draft) for segment in plan.segments]

    def _write(self, segment, position, entry):
        block = segment.blocks[position // BLOCK_TOKENS]
        assert block < self.limits.cache_blocks
        self.cache.setdefault(block, [None] * BLOCK_TOKENS)[position % BLOCK_TOKENS] = entry

    def _run(self, segment, is_draft):
        if self.copies_in_order and segment.origin >= 0 and segment.start % BLOCK_TOKENS:
            target = segment.blocks[segment.start // BLOCK_TOKENS]
            self.cache[target] = self.cache[segment.origin].copy()
        state = 0
        is_exact = not is_draft
        for index in range(-(-segment.start // BLOCK_TOKENS)):
            slots = self.cache[segment.blocks[index]][: segment.start - index * BLOCK_TOKENS]
            state, is_real = _check_block(state, tuple(slots))
            is_exact = is_exact and is_real

        states = []
        for position, token in enumerate(segment.tokens, segment.start):
            state = checksum(state, token)
            self._write(segment, position, (token, state, is_exact))
            states.append(state)
        end = segment.start + len(segment.tokens)
        assert end <= self.limits.window
        if segment.queries and segment.queries[-1].goes_on and end < self.limits.window:
            self._write(segment, end, "written ahead, as on a GPU")

        first = len(states) - len(segment.queries)
        answers = [
            self._answer(query, token, state, is_exact)
            for query, token, state in zip(
                segment.queries, segment.tokens[first:], states[first:], strict=True
            )
        ]
        if not segment.wants_hidden:
            return Outcome(answers, NO_HIDDEN)
        return Outcome(answers, np.array([noise(state, 4) for state in states], np.float32))

    def _answer(self, query, token, state, is_exact):
        """Mostly by the last token, so that texts repeat themselves and drafts are often right."""
        size = self.vocab_size
        logits = 2 * noise(token * 997, size) + 0.5 * noise(state, size)
        if not is_exact:
            logits = logits + 0.1 * noise(state + 1, size)
        logits = logits - np.log(np.exp(logits).sum())
        if query.target is not None:
            return Candidates([query.target], [0.0], [logits[query.target]], [])
        scores = logits.copy()
        if query.banned is not None:
            scores[query.banned] = -np.inf
        if query.allowed is not None:
            scores[~unpack_mask(query.allowed, size)] = -np.inf
        if query.temperature:
            noisy = scores + query.temperature * noise(query.noise_key, size)
            ids = np.argsort(-noisy)[:2] if query.runner_up else [noisy.argmax()]
        else:
            ids = np.argsort(-scores, kind="stable")[: query.top_k]
        ids = [int(id) for id in ids if scores[id] > -np.inf]
        return Candidates(ids, scores[ids].tolist(), logits[ids].tolist(), [])


@lru_cache(4096)
def _check_block(state, slots):
    for token, written, _ in slots:
        state = checksum(state, token)
        assert written == state, "the cache holds another text"
    return state, all(is_real for _, _, is_real in slots)


class Lines:
    """A constraint: lines of 5 tokens out of 2 to 19, with no token left after `count` lines."""

    has_choice = True
    is_finished = False
    is_prompting = False
    forced_token = None
    held_text = b""

    def __init__(self, vocab_size, count, length=0):
        self._vocab_size = vocab_size
        self._count = count
        self._length = length
        self.lines_written = length // 5

    def allowed(self):
        flags = np.zeros(self._vocab_size, bool)
        flags[2:20] = self.lines_written < self._count
        return pack_mask(flags)

    def after(self, token, piece):
        return Lines(self._vocab_size, self._count, self._length + 1), piece

    def for_candidate(self, number):
        return self

    def last_line_cost(self):
        return 0.0


class Bench:
    """A scheduler over a fake model, which the test steps by hand."""

    def __init__(
        self, tokenizer, window=96, blocks=1000, batch_size=16, step_tokens=256, prefix_cache=True,
        speculation=False,
    ):  # fmt: skip
        self._tokenizer = tokenizer
        self._limits = Limits(window, step_tokens, blocks, batch_size)
        self.model = FakeModel(tokenizer.size, self._limits, copies_in_order=speculation)
        features = Features(speculation, speculation, prefix_cache)
        self.scheduler = Scheduler(self.model, self._limits, features)

    def _window(self, pinned=0):
        return Window(self._limits.window, pinned, self._tokenizer.ends_line)

    def submit(self, ids, stream=False, lines=10**9, **options):
        params = SamplingParams(**{"ignore_eos": True, "seed": 0} | options)
        task = Task(Prompt(ids, 0, None), params, self._tokenizer, self._window(params.keep))
        if params.form:
            task = task._replace(start_constraint=lambda _: Lines(self._tokenizer.size, lines))
        request = Request(params, ids, stream)
        self.scheduler.add(generation_job(request, task, self._limits))
        return request

    def score(self, ids):
        job = Scoring(ids, self._window(), alternatives=0, stream=False)
        job.request.seeds = [0]  # so that two results can be compared
        self.scheduler.add(job)
        return job.request

    def step(self, count=1):
        for _ in range(count):
            self.scheduler.step()

    def finish(self, *requests, most_steps=100_000):
        """The results of each, which must all end within this many steps."""
        for _ in range(most_steps):
            if all(request.done for request in requests):
                break
            if not self.scheduler.step():
                break
        assert all(request.done for request in requests)
        return [request.results() for request in requests]

    def generate(self, ids, **options):
        return self.finish(self.submit(ids, **options))[0]

    def take_token_count(self):
        """The tokens that have been computed since the last call."""
        count = sum(len(segment.tokens) for plan in self.model.plans for segment in plan.segments)
        self.model.plans.clear()
        return count
