import pytest

from mpengine.runtime import launch


@pytest.fixture(autouse=True)
def spawned_ranks(usual_spawn, monkeypatch):
    """These tests are about the processes themselves, so no rank is forked."""
    monkeypatch.setattr(launch, "spawn", usual_spawn)
