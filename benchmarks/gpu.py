"""Check and time the GPU path, with no downloads: python -m benchmarks.gpu

The contenders of one model family all load, compile and are checked at once, each in its own
process. Then they are timed in turns, with the GPU to themselves. The default models need 80 GB.
"""

import argparse
import os
import shutil
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks import checkpoints, fidelity
from benchmarks.contender import Contender, in_a_process, rate, take_turns
from benchmarks.engines.public_api import ON_GPU, params_for
from benchmarks.machine import CACHE
from benchmarks.tables import markdown_table
from benchmarks.workloads import WORKLOADS, Workload, passages
from mpengine import Engine, Result
from mpengine.checkpoint.locate import BUNDLED
from mpengine.inspection import decode_logits

DEFAULT_MODELS = ["124M", "774M", "CPM", "Qwen2.5-0.5B", "Qwen3-0.6B"]
GPU_WORKLOADS = WORKLOADS | {"batch": Workload(prompts=32, prompt_tokens=32, new_tokens=64)}
IDS = np.random.default_rng(0).integers(2, 5000, 4000).tolist()  # in every model's vocabulary

# Short prompts take the decode kernels, and long ones tiled attention and cuBLAS.
_CHECKED = [
    Workload(prompts=4, prompt_tokens=8, new_tokens=248),
    Workload(prompts=2, prompt_tokens=200, new_tokens=56),
]
_LOGPROB_ERROR_FOR_KL = 100  # a log-probability may be off by this many times the bound on KL
_REPEATS = 3
_VECTOR_NOISE = 0.1  # on biases and gains, which start at 0 and 1 and would hide a mistake
_THREADS = 16  # that wait for other processes


class Entry(NamedTuple):
    contender: str
    workloads: tuple[str, ...]


OURS = Entry("mpengine:fp16+cuda", tuple(GPU_WORKLOADS))
# transformers compiles neither beams nor a prefill, has no contrastive search, and is at its best
# when compiled for one batch size.
ENTRIES = [
    OURS,
    Entry("mpengine:int8+cuda", ("single", "batch")),
    Entry("transformers:fp16+cuda", ("single", "prefill", "batch", "beam")),
    Entry("transformers:fp16+cuda+compiled", ("single",)),
    Entry("transformers:fp16+cuda+compiled", ("batch",)),
]
COLUMNS = list(dict.fromkeys(entry.contender for entry in ENTRIES))


class Written(NamedTuple):
    """What the engine wrote at one precision, and its logits along that, by the rows in a step."""

    texts: list[list[int]]
    results: list[Result]
    logits: dict[int, list[np.ndarray]]


class Check(NamedTuple):
    cells: list[str]
    holds: bool


def model_folder(name: str) -> Path:
    return checkpoints.huggingface(name) if name in checkpoints.SHAPES else _random_qwen(name)


def _random_qwen(name: str) -> Path:
    """With the bundled model's tokenizer, since Qwen's own would have to be downloaded."""
    from transformers import AutoConfig, AutoModelForCausalLM

    folder = CACHE / f"gpu-{name}"
    if (folder / "tokenizer.json").exists():
        return folder
    torch.manual_seed(0)
    config = AutoConfig.for_model(**checkpoints.QWEN_SHAPES[name]._asdict())
    with torch.device("cuda"):  # drawing billions of numbers takes a CPU minutes
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.data += torch.randn_like(parameter) * _VECTOR_NOISE
    model.save_pretrained(folder)
    shutil.copy(BUNDLED / "tokenizer.json", folder)  # last, so that it marks the folder as whole
    return folder


def run_tests() -> subprocess.CompletedProcess[str]:
    """The operators against torch's, and whole jobs against transformers."""
    tests = ["tests/kernels/operators", "tests/kernels/triton_steps.py"]
    tests.append("tests/training/test_gradients.py")
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", *tests],
        env={"CUDA_VISIBLE_DEVICES": "0"} | os.environ | {"MPENGINE_TEST_KERNELS": "triton"},
        cwd=Path(__file__).parent.parent,
        capture_output=True,
        text=True,
    )


def write_and_replay(folder: Path, precision: str) -> Written:
    texts = []
    results = []
    with Engine(folder, precision=precision, **ON_GPU) as engine:
        for workload in _CHECKED:
            prompts = passages(IDS, workload, seed=0)
            made = engine.generate(prompts, params_for(workload, seed=0).replace(logprobs=True))
            texts += [ids + result.token_ids for ids, result in zip(prompts, made, strict=True)]
            results += made
        singly = [decode_logits(engine, [ids])[0] for ids in texts]
        together = list(decode_logits(engine, texts))
    return Written(texts, results, {1: singly, len(texts): together})


def _worst_logprob_error(written: Written, exact_logprobs: list[np.ndarray]) -> float:
    errors = []
    for exact, result in zip(exact_logprobs, written.results, strict=True):
        predicting = exact[-len(result.token_ids) - 1 : -1]
        expected = predicting[range(len(predicting)), result.token_ids]
        errors.append(np.abs(expected - result.logprobs).max())
    return np.max(errors)


def check_fidelity(folder: Path, has_flat_logits: bool = False) -> list[Check]:
    """Against transformers in fp32.

    A random Qwen has flat logits. Rounding its weights to int8 changes 5 to 9% of its top tokens
    with no kernel involved, so that figure is shown but cannot judge the kernels.
    """
    from benchmarks.engines.transformers import Runner

    ours = {precision: write_and_replay(folder, precision) for precision in ("fp16", "int8")}
    reference = Runner(folder, "fp32+cuda")
    checks = []
    for precision, written in ours.items():
        bound = fidelity.BOUNDS[precision]
        exact = [fidelity.log_softmax(reference.logits(ids)) for ids in written.texts]
        error = _worst_logprob_error(written, exact)
        for rows, logits in written.logits.items():
            figures = fidelity.compare(written.texts, logits, exact)
            holds = figures["kl"] <= bound.most_kl and error < _LOGPROB_ERROR_FOR_KL * bound.most_kl
            if not (has_flat_logits and precision == "int8"):
                holds &= figures["same_top"] >= bound.least_same_top
            cells = [folder.name, precision, str(rows), f"{figures['kl']:.1e}"]
            cells += [f"{figures['same_top']:.1%}", f"{error:.3f}", "yes" if holds else "NO"]
            checks.append(Check(cells, holds))
    return checks


def warm_up(contenders: dict[Entry, Contender]) -> list[Future]:
    """Start everything that compiles."""
    return [
        contender.call(rate, IDS, GPU_WORKLOADS[label], 0)
        for entry, contender in contenders.items()
        for label in entry.workloads
    ]


def speed_table(model: str, contenders: dict[Entry, Contender]) -> str:
    rows = []
    for label, workload in GPU_WORKLOADS.items():
        entrants = {
            entry.contender: contender
            for entry, contender in contenders.items()
            if label in entry.workloads
        }
        rates = take_turns(entrants, IDS, workload, range(workload.warm_ups + _REPEATS))
        theirs = [figure for name, figure in rates.items() if name.startswith("transformers")]
        cells = [f"{rates[name]:,.0f}" if name in rates else "" for name in COLUMNS]
        lead = f"{rates[OURS.contender] / max(theirs):.1f}×" if theirs else ""
        rows.append([label, *cells, lead])
    return markdown_table([f"{model}, tokens/s", *COLUMNS, "fp16 lead"], rows)


def show(section: str) -> None:
    """At once, so that a run which is cut short keeps what it found."""
    print(section, end="\n\n", flush=True)


def report_checks(checks: list[Future]) -> bool:
    """Print the results of `check_fidelity`, and say whether all are within bounds."""
    rows = [row for check in checks for row in check.result()]
    header = ["Model", "Precision", "Rows", "KL", "Same top token", "Worst drawn log-probability"]
    show(markdown_table([*header, "In bounds"], (row.cells for row in rows)))
    return all(row.holds for row in rows)


def run_family(
    models: list[str], threads: ThreadPoolExecutor, tests: Future, is_timed: bool
) -> bool:
    """Check and time these models. The tests share the GPU, so the timing waits for them."""
    folders = list(threads.map(partial(in_a_process, model_folder), models))
    checks = [
        threads.submit(in_a_process, check_fidelity, folder, model in checkpoints.QWEN_SHAPES)
        for model, folder in zip(models, folders, strict=True)
    ]
    if not is_timed:
        return report_checks(checks)
    with ExitStack() as processes:
        contenders = {
            model: {
                entry: processes.enter_context(closing(Contender(entry.contender, folder)))
                for entry in ENTRIES
            }
            for model, folder in zip(models, folders, strict=True)
        }
        warming = [call for each in contenders.values() for call in warm_up(each)]
        is_faithful = report_checks(checks)
        wait([tests, *warming])
        for model in models:
            show(speed_table(model, contenders[model]))
    return is_faithful


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    shapes = [*checkpoints.SHAPES, *checkpoints.QWEN_SHAPES]
    choices = [name for name in shapes if name != "toy"]  # whose vocabulary is too small for IDS
    parser.add_argument("--models", nargs="+", default=DEFAULT_MODELS, choices=choices)
    parser.add_argument("--only-check", action="store_true", help="time nothing")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    show(f"{torch.cuda.get_device_name()} with torch {torch.__version__}")
    os.environ.setdefault("OMP_NUM_THREADS", "2")  # dozens of processes share the cores

    with ThreadPoolExecutor(_THREADS) as threads:
        tests = threads.submit(run_tests)
        tests.add_done_callback(lambda done: show(done.result().stdout))
        verdicts = [report_checks([threads.submit(in_a_process, check_fidelity, BUNDLED)])]
        for family in (checkpoints.SHAPES, checkpoints.QWEN_SHAPES):
            if chosen := [name for name in args.models if name in family]:
                verdicts.append(run_family(chosen, threads, tests, not args.only_check))
    return tests.result().returncode or int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
