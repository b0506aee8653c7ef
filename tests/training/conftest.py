import pytest

from mpengine import train
from tests.training.runs import QUICK, write_songs


@pytest.fixture(scope="session")
def song_folder(tmp_path_factory):
    return write_songs(tmp_path_factory.mktemp("songs"))


@pytest.fixture(scope="session")
def unbroken(tiny, song_folder, tmp_path_factory):
    """A whole run on one rank, which other ways of running must match."""
    return train(song_folder, tmp_path_factory.mktemp("unbroken"), model=tiny.folder, **QUICK)
