import random
from functools import partial

import pytest

from mpengine.decoding.speculation.policy import MOST_DRAFT_TOKENS, Policy, Proposal
from tests.decoding.fake_model import Bench


@pytest.fixture
def bench(exact):
    """Makes a scheduler over a fake model."""
    return partial(Bench, exact.tokenizer)


@pytest.fixture
def random_proposals(monkeypatch):
    """Speculation at every depth and from both sources, however fast or slow this machine is."""
    rng = random.Random(0)

    def choose(self, match_lengths, most_depth):
        return Proposal(rng.randint(0, min(most_depth, MOST_DRAFT_TOKENS)), rng.random() < 0.5)

    monkeypatch.setattr(Policy, "choose", choose)
    monkeypatch.setattr(Policy, "drafts_on", lambda _, proposal, rows, __: rows < proposal.depth)
    monkeypatch.setattr(Policy, "adds_leaf", lambda *_: rng.random() < 0.5)
    monkeypatch.setattr("mpengine.decoding.speculation.costs.StepCosts.observe", lambda *_: None)
