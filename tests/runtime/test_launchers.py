import json
import os
import sys

import pytest

from mpengine import SamplingParams
from mpengine.runtime.launch import find_launch
from tests.runtime.jobs import LAUNCHERS, free_port, job, launcher
from tests.support import BIN, SCRIPT, command, environment, run

PARAMS = SamplingParams(seed=4, max_new_tokens=130, ignore_eos=True)
FLAGS = ["--precision", "fp32", "--seed", 4, "--max-new-tokens", 130, "--ignore-eos"]


@pytest.mark.parametrize("name", LAUNCHERS)
def test_each_launcher_runs_the_script_unchanged(tiny, exact, name):
    done = run(
        [*launcher(name), SCRIPT, "--model-parallel", 2, "--model", tiny.folder, *FLAGS],
        input="春风\n",
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(exact.generate(["春风"], PARAMS)[0].text + "\n") == 1
    assert "resource_tracker" not in done.stderr


@pytest.mark.parametrize("name", ["none", "torchrun", "mpiexec"])
def test_a_users_script_needs_no_guard_and_runs_on_rank_0_only(tiny, exact, tmp_path, name):
    (tmp_path / "mine.py").write_text(f"""
from mpengine import Engine, InputError, SamplingParams
try:
    Engine("./nowhere", model_parallel=2)
except InputError:
    print("refused")
with Engine({str(tiny.folder)!r}, model_parallel=2):
    pass
engine = Engine({str(tiny.folder)!r}, model_parallel=2, precision="fp32")  # never closed
print(engine.generate(["春风"], SamplingParams(**{PARAMS.given()}))[0].token_ids)
""")
    done = run([*launcher(name), tmp_path / "mine.py"])
    assert (done.returncode, done.stdout) == (
        0,
        f"refused\n{exact.generate(['春风'], PARAMS)[0].token_ids}\n",
    ), done.stderr


@pytest.fixture
def batch(tiny, tmp_path):
    """Flags for a batch, and what one group of two ranks writes for it."""
    (tmp_path / "in.txt").write_text("".join(f"{'春风花月'[: i % 4 + 1]}\n" for i in range(40)))
    flags = [
        "--model",
        tiny.folder,
        "--model-parallel",
        2,
        "--input-file",
        tmp_path / "in.txt",
        "--seed",
        1,
        "--max-new-tokens",
        30,
        "--top-p",
        0.9,
        "--logprobs",
    ]
    expected = run(command("generate", *flags)).stdout
    assert len([json.loads(line) for line in expected.splitlines()]) == 40
    return flags, expected


def test_replicas_write_what_one_group_would(batch):
    flags, expected = batch
    assert run([*launcher("torchrun", 4), SCRIPT, *flags]).stdout == expected


def test_a_process_count_that_does_not_divide_is_refused_once(tiny):
    done = run([*launcher("torchrun", 3), SCRIPT, "--model", tiny.folder, "--model-parallel", 2])
    assert done.returncode
    assert done.stderr.count("3 processes cannot form groups of model_parallel 2") == 1


def test_two_jobs_share_a_machine(tiny, tmp_path):
    words = [
        *launcher("torchrun alone"),
        SCRIPT,
        "--model-parallel",
        2,
        "--model",
        tiny.folder,
        *FLAGS,
    ]
    with job(words, tmp_path, "a") as a, job(words, tmp_path, "b") as b:
        for each in (a, b):
            each.type("春风")
        for each in (a, b):
            each.wait_until(lambda each=each: "tokens/s" in each.stderr)
        assert a.stdout == b.stdout
        assert not [c for rank in a.ranks() for c in rank.net_connections() if c.status == "LISTEN"]


SLURM_STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_NODES": "1"}


@pytest.mark.parametrize("shares_home", [True, False])
def test_the_tasks_of_a_slurm_step_form_one_job(tiny, exact, tmp_path, shares_home):
    step = SLURM_STEP | {"SLURM_STEP_NUM_TASKS": "2", "PMIX_RANK": "0"}
    if not shares_home:
        step |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}

    def task(rank):
        own = {"SLURM_PROCID": str(rank), "HOME": str(tmp_path / str(0 if shares_home else rank))}
        words = [sys.executable, SCRIPT, "--model", tiny.folder, "--prompt", "春风", *FLAGS]
        return job(words, tmp_path, f"task{rank}", variables=step | own)

    with task(1) as second, task(0) as first:
        assert (first.process.wait(120), second.process.wait(60)) == (0, 0), first.stderr
        expected = exact.generate(["春风"], PARAMS)[0].text + "\n"
        assert (first.stdout, second.stdout) == (expected, "")
    assert not list(tmp_path.glob("*/.cache/mpengine/step-*"))


SRUN = "SLURM_PROCID=1 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=4"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (SRUN, (1, 4, "slurm")),
        (f"{SRUN} PMI_RANK=1 PMI_SIZE=4", (1, 4, "slurm")),  # srun --mpi=pmi2
        (f"{SRUN} PMI_RANK=5 PMI_SIZE=8 MPI_LOCALNRANKS=2", (5, 8, "mpi")),  # MPICH, on srun
        (f"{SRUN} OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8", (5, 8, "mpi")),
        (f"{SRUN} RANK=5 WORLD_SIZE=8", (5, 8, "torch")),
        (f"{SRUN} RANK=0 WORLD_SIZE=1", None),  # each task is a torchrun of its own
        (f"{SRUN} SLURM_PTY_PORT=1", None),
        ("SLURM_PROCID=0 SLURM_NTASKS=4", None),  # a batch script
        ("RANK=3", None),
    ],
)
def test_the_innermost_launcher_gives_a_process_its_place(monkeypatch, variables, expected):
    monkeypatch.setattr(os, "environ", dict(word.split("=") for word in variables.split()))
    assert find_launch() == expected


def test_under_pmix_the_size_comes_from_mpi(tiny, exact):
    as_pmix = "import os, mpi4py.MPI; os.environ['PMIX_RANK'] = os.environ.pop('PMI_RANK')"
    program = f"{as_pmix}; from mpengine.cli.main import main; main()"
    flags = ["generate", "--model", tiny.folder, "--prompt", "春风", *FLAGS]
    done = run([*launcher("mpiexec"), "-c", program, *flags])
    expected = exact.generate(["春风"], PARAMS)[0].text + "\n"
    assert (done.returncode, done.stdout) == (0, expected), done.stderr


@pytest.mark.parametrize(
    ("launched", "cause"),
    [
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, "but mpi4py uses MPICH"),
        (
            {"PMI_RANK": "1", "PMI_SIZE": "2"},
            "rank 1 of 2, but mpi4py's MPICH makes it rank 0 of 1",
        ),
    ],
)
def test_an_mpi4py_for_another_mpi_is_refused(tiny, launched, cause):
    """MPICH finds no launcher that it can talk to here, and so would run alone."""
    variables = environment(MPI4PY_LIBMPI=str(BIN.parent / "lib/libmpi.so.12"), **launched)
    done = run(command("generate", "--model", tiny.folder, "--prompt", "春"), env=variables)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize("chosen", [{}, {"OMPI_MCA_hwloc_base_binding_policy": "core"}])
def test_open_mpis_binding_to_one_core_is_undone_unless_the_user_chose_it(chosen):
    cores = os.sched_getaffinity(0)
    program = (
        "import os; from mpengine.runtime.startup import launcher_world; "
        "launcher_world(); print(len(os.sched_getaffinity(0)))"
    )
    variables = environment(OMPI_COMM_WORLD_LOCAL_SIZE="1", **chosen)
    done = run(["taskset", "-c", min(cores), sys.executable, "-c", program], env=variables)
    assert int(done.stdout) == (1 if chosen else len(cores))
