"""Check and time the GPU path, with no downloads: python -m benchmarks.gpu

Each part reports its own failure and the rest go on. With TRITON_INTERPRET=1 it rehearses a toy
model on the CPU, which tries this script and times nothing of interest.
"""

import argparse
import gc
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import GPT2LMHeadModel

from benchmarks import checkpoints
from benchmarks.engines.mpengine import decode_logits, params_for
from benchmarks.workloads import FIDELITY_BOUNDS, TOP_K, TOP_P, WORKLOADS, Workload
from mpengine import Engine
from mpengine.checkpoint.locate import BUNDLED


class Bench:
    def __init__(self, rehearse: bool) -> None:
        self.device = "cpu" if rehearse else "cuda"
        self.workloads = {name: WORKLOADS[name] for name in ("single", "beam", "contrastive")}
        self.workloads["batch 32"] = Workload(32, 32, 64)
        self.checked_tokens = 6 if rehearse else 200
        if rehearse:
            self.workloads = {
                name: w._replace(prompts=min(w.prompts, 2), prompt_tokens=9, new_tokens=2)
                for name, w in self.workloads.items()
            }
        self.ours: dict[tuple[Path, str], float] = {}

    def best_seconds(self, work: Callable[[], object]) -> float:
        times = []
        for _ in range(3):  # the first compiles and captures
            begun = time.perf_counter()
            work()
            if self.device == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter() - begun)
        return min(times)

    def theirs(self, folder: Path, dtype: torch.dtype) -> GPT2LMHeadModel:
        model = GPT2LMHeadModel.from_pretrained(folder, dtype=dtype).to(self.device).eval()
        model.generation_config.eos_token_id = None
        return model

    def operators(self) -> None:
        tests = Path(__file__).parent.parent / "tests" / "kernels"
        words = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--noconftest",
            tests / "test_operators.py",
            "-k",
            "not ragged or gelu_tanh",
        ]
        subprocess.run(words, env=os.environ | {"MPENGINE_TEST_KERNELS": "triton"}, check=True)

    def fidelity(self, folder: Path) -> None:
        """Along a text that the Triton path itself generated, against transformers in fp32."""
        model = self.theirs(folder, torch.float32)
        for precision in ("fp16", "int8"):
            with Engine(
                folder, device=self.device, kernels="triton", precision=precision
            ) as engine:
                params = params_for(Workload(1, 1, self.checked_tokens), 0)
                ids = [5, *engine.generate([[5]], params)[0].token_ids]
                ours = torch.from_numpy(decode_logits(engine, ids)).log_softmax(-1)
            exact = model(torch.tensor([ids], device=self.device)).logits[0].log_softmax(-1).cpu()
            kl, same = (
                (exact.exp() * (exact - ours)).sum(1).mean(),
                (exact.argmax(1) == ours.argmax(1)).float().mean(),
            )
            print(f"{folder.name} {precision}: KL {kl:.2g}, same top token {same:.1%}")
            if not (kl <= FIDELITY_BOUNDS[precision][0] and same >= FIDELITY_BOUNDS[precision][1]):
                raise AssertionError("outside the bounds")

    def prompts(self, workload: Workload) -> list[list[int]]:
        return (
            np.random.default_rng(0)
            .integers(2, 400, (workload.prompts, workload.prompt_tokens))
            .tolist()
        )

    def our_speed(self, folder: Path, kernels: str, precision: str) -> None:
        options = {
            "device": self.device,
            "kernels": kernels,
            "precision": precision,
            "batch_size": 32,
            "cache_size": 8192,
        }
        with Engine(folder, speculate=False, **options) as engine:
            for name, workload in self.workloads.items():
                if name == "single" or (kernels, precision) == ("triton", "fp16"):
                    rate = workload.count / self.best_seconds(
                        partial(engine.generate, self.prompts(workload), params_for(workload, 0))
                    )
                    self.ours.setdefault((folder, name), rate)
                    print(f"{folder.name} {name}: mpengine {kernels} {precision} {rate:.0f}/s")

    def their_speed(self, folder: Path, compiled: bool) -> None:
        model = self.theirs(folder, torch.float16)
        for name, workload in self.workloads.items():
            if workload.penalty_alpha or (compiled and workload.beams > 1):
                continue  # it has no contrastive search, and does not compile beams
            ids = torch.tensor(self.prompts(workload), device=self.device)
            options = (
                {"num_beams": workload.beams}
                if workload.beams > 1
                else {"do_sample": True, "top_k": TOP_K, "top_p": TOP_P}
            )
            options |= (
                {"cache_implementation": "static"} if compiled else {}
            )  # which compiles the step
            work = partial(
                model.generate,
                ids,
                attention_mask=torch.ones_like(ids),
                max_new_tokens=workload.new_tokens,
                **options,
            )
            rate = workload.count / self.best_seconds(work)
            lead = self.ours.get((folder, name), 0) / rate
            print(
                f"{folder.name} {name}: transformers {'compiled' if compiled else 'eager'} "
                f"{rate:.0f}/s; ours is {lead:.2f}×"
            )

    def prefill(self, folder: Path) -> None:
        """Our torch operators around each kind of attention, as they are and compiled."""
        from mpengine.model.plan import Plan, Query, Segment

        count = 9 if self.device == "cpu" else 256
        plan = Plan([], [Segment([5] * count, 0, list(range(8)), [Query(top_k=1)], False)])
        with Engine(folder, device=self.device, kernels="triton") as engine:
            step = engine._cluster._local._step
            for compiled in (False, True) if self.device == "cuda" else (False,):
                if compiled:
                    step._model.layers = [torch.compile(layer) for layer in step._model.layers]
                for name, choice in {
                    "math": partial(sdpa_kernel, SDPBackend.MATH),
                    "flash": nullcontext,
                }.items():
                    with choice():
                        print(
                            f"{folder.name} prefill, {name}, {compiled=}: "
                            f"{1000 * self.best_seconds(partial(step, plan)):.1f} ms"
                        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="+", default=["124M", "774M", "CPM"], choices=checkpoints.SHAPES
    )
    parser.add_argument("--seconds", type=float, default=480, help="start no part after this long")
    args = parser.parse_args()
    if rehearse := os.environ.get("TRITON_INTERPRET") == "1":
        args.models = ["toy"]
    elif not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    print("rehearsal" if rehearse else torch.cuda.get_device_name(), f"torch {torch.__version__}")
    torch.set_grad_enabled(False)
    bench, begun, unfinished = Bench(rehearse), time.monotonic(), 0
    folders = [checkpoints.huggingface(name) for name in args.models]
    # The most telling first, in case time runs out.
    parts = [] if rehearse else [partial(bench.operators), partial(bench.fidelity, BUNDLED)]
    parts += [partial(bench.fidelity, folder) for folder in folders]
    parts += [partial(bench.our_speed, folder, "triton", "fp16") for folder in folders]
    parts += [
        partial(bench.their_speed, folder, compiled)
        for compiled in (True, False)
        for folder in folders
    ]
    parts += [
        partial(bench.our_speed, folders[-1], *choice)
        for choice in [("triton", "int8"), ("torch", "fp16")]
    ]
    for part in [*parts, partial(bench.prefill, folders[0])]:
        try:
            if time.monotonic() - begun > args.seconds:
                raise TimeoutError("not started")
            part()
        except Exception:
            unfinished += 1
            print(f"FAILED {part.func.__name__}{part.args}\n{traceback.format_exc(-6)}")
        gc.collect()
        sys.stdout.flush()
    return bool(unfinished)


if __name__ == "__main__":
    sys.exit(main())
