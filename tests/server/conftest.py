import re
from contextlib import contextmanager

import pytest

from tests.runtime.jobs import job
from tests.support import command


@contextmanager
def serving(folder, *flags):
    with job(command("serve", "--port", 0, "--model-parallel", 2, *flags), folder) as started:
        started.wait_until(lambda: "serving" in started.stderr)
        started.url = re.search(r"(http://\S+)/", started.stderr)[1]
        yield started


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """The bundled model on two ranks."""
    with serving(tmp_path_factory.mktemp("server"), "--queue-size", 24) as started:
        yield started
        assert "Traceback" not in started.stderr
