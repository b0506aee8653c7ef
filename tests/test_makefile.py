"""How `make` sets up its environment."""

import shutil
import sys

import pytest

from tests.support import ROOT, environment, run

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("make"), reason="needs make, on Linux"
)


@pytest.mark.parametrize(
    ("has_driver", "variables", "takes_cpu_build"),
    [(False, [], True), (True, [], False), (False, ["TORCH_INDEX="], False)],
)
def test_cuda_is_left_out_only_without_a_driver(tmp_path, has_driver, variables, takes_cpu_build):
    (tmp_path / "uname").symlink_to(shutil.which("uname"))
    if has_driver:
        (tmp_path / "nvidia-smi").touch(mode=0o700)
    words = [shutil.which("make"), "--dry-run", "run", f"VENV={tmp_path / 'new'}", *variables]
    done = run(words, cwd=ROOT, env={"PATH": str(tmp_path)})
    assert (done.returncode, done.stderr) == (0, "")
    assert ("/whl/cpu" in done.stdout) == takes_cpu_build


def test_an_old_python_is_refused_before_it_leaves_an_environment_behind(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 11)")
    words = ["make", "run", f"VENV={tmp_path / 'new'}", f"PYTHON={sys.executable}", "TORCH_INDEX="]
    done = run(words, cwd=ROOT, env=environment(PYTHONPATH=str(tmp_path), PIP_NO_INDEX="1"))
    assert "needs Python 3.14" in done.stderr
    assert not (tmp_path / "new").exists()
