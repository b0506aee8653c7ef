"""The work that every engine is timed on, and the text that it comes from."""

import os
import platform
import subprocess
from pathlib import Path
from typing import NamedTuple

TOP_K, TOP_P = 40, 0.9
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "mpengine-benchmarks"
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
FIDELITY_SHAPE = (4, 512)


class Workload(NamedTuple):
    prompts: int
    prompt_tokens: int
    new_tokens: int
    beams: int = 1
    penalty_alpha: float = 0.0  # contrastive search among 4

    @property
    def count(self) -> int:
        """What the figure counts each second: prompt tokens for a prefill, else new ones."""
        return self.prompts * (self.prompt_tokens if self.new_tokens == 1 else self.new_tokens)


WORKLOADS = {
    "single": Workload(1, 32, 128),
    "prefill": Workload(1, 512, 1),
    "batch": Workload(16, 32, 64),
    "beam": Workload(1, 32, 64, beams=4),
    "contrastive": Workload(1, 32, 128, penalty_alpha=0.6),
}


def parse_workload(name: str) -> Workload:
    """One of the names above, or PROMPTSxLENGTH+NEW such as 8x100+200."""
    return WORKLOADS.get(name) or Workload(*map(int, name.replace("+", "x").split("x")))


def default_text() -> Path:
    return Path(os.environ.get("MPENGINE_TEST_DATA", ".")) / "alice.txt"


def read_folded(path: Path) -> str:
    return " ".join(path.read_text().split())


def passages(ids: list[int], workload: Workload, seed: int) -> list[list[int]]:
    room = len(ids) - workload.prompt_tokens
    starts = ((seed * 7919 + row * 1237) % room for row in range(workload.prompts))
    return [ids[start : start + workload.prompt_tokens] for start in starts]


def processor() -> str:
    info = (
        subprocess.run(["lscpu"], capture_output=True, text=True).stdout
        if platform.system() == "Linux"
        else ""
    )
    fields = {
        name: value.strip()
        for name, _, value in (line.partition(":") for line in info.splitlines())
    }
    name = fields.get("Model name", platform.processor())
    return f"{name} (family {fields.get('CPU family')}), {THREADS} cores"
