import gc
import os
import signal
from pathlib import Path
from pydoc_data.topics import topics
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from mpengine import Engine
from mpengine.runtime import launch
from tests.forked_ranks import fork_rank
from tests.support import save_model

# The GPU has a command of its own: benchmarks.gpu.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
# A shell's background job ignores Ctrl-C, and so would every command that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The workers share the cores, so an idle thread that spins takes its time from another test.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# transformers downloads the reference models itself, and its client fails on a timeout of weeks.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 3600)

# The workers take files in this order, and then the rest in theirs. The kernels come first, so that
# each is compiled once, and not by many ranks at a time. Then long files, lest one be left last.
FIRST_FILES = (
    "tests/kernels/test_targets.py",
    "tests/kernels/operators/",
    "tests/kernels/",
    "tests/mpu/",
    "tests/runtime/",
    "tests/training/",
    "tests/test_",
)


def pytest_collection_modifyitems(items):
    def place(item):
        matches = (i for i, start in enumerate(FIRST_FILES) if item.nodeid.startswith(start))
        return next(matches, len(FIRST_FILES))

    items.sort(key=place)


@pytest.fixture(scope="module", autouse=True)
def frozen_past():
    """Closing an engine collects garbage, which would walk all that earlier tests have loaded."""
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # or extension modules would report their frozen objects as leaks


@pytest.fixture(scope="session", autouse=True)
def usual_spawn():
    """Has ranks forked, and gives the function that would have started them."""
    spawn = launch.spawn
    with pytest.MonkeyPatch.context() as patch:
        if not os.environ["CUDA_VISIBLE_DEVICES"]:  # on a GPU, ranks start as users' do
            patch.setattr(launch, "spawn", fork_rank)
        yield spawn


@pytest.fixture(scope="session", autouse=True)
def own_weight_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MPENGINE_CACHE", str(tmp_path_factory.mktemp("weight-cache")))
        yield


@pytest.fixture(scope="session")
def data():
    """Reference data that is not part of the repository."""
    folder = os.environ.get("MPENGINE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("MPENGINE_TEST_DATA names no folder")
    return Path(folder)


@pytest.fixture(scope="session")
def prose():
    """English with its white space folded: the data folder's novel, or else Python's reference."""
    novel = Path(os.environ.get("MPENGINE_TEST_DATA", ""), "alice.txt")
    text = novel.read_text() if novel.exists() else topics["execmodel"] + topics["objects"]
    return " ".join(text.split())


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A random character model with a window of 96: its folder, and itself in transformers."""
    folder = tmp_path_factory.mktemp("tiny")
    return SimpleNamespace(folder=folder, model=save_model(folder))


@pytest.fixture(scope="session")
def exact(tiny):
    with Engine(tiny.folder, precision="fp32") as engine:
        yield engine


@pytest.fixture(scope="session")
def exact_pair(tiny):
    with Engine(tiny.folder, precision="fp32", model_parallel=2) as engine:
        yield engine


@pytest.fixture(params=["exact", "exact_pair"], ids=["1 rank", "2 ranks"])
def engine(request):
    return request.getfixturevalue(request.param)
