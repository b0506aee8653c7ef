"""The work that every engine is timed on, and the text that it comes from."""

import os
import re
from pathlib import Path
from typing import NamedTuple

GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-360M"
DATA = Path(os.environ.get("MPENGINE_TEST_DATA", "."))
DEFAULT_TEXT = DATA / "alice.txt"

TOP_K = 40
TOP_P = 0.9
CONTRASTIVE_CANDIDATES = 4

# Primes, so that the passages of different seeds and rows start all over the text.
_SEED_STRIDE = 7919
_ROW_STRIDE = 1237
# Prefix caches reuse whole blocks, and no engine here has blocks of fewer tokens than this.
_OPENING_TOKENS = 16
_MOST_SEEDS_TRIED = 1000


class Workload(NamedTuple):
    prompts: int
    prompt_tokens: int
    new_tokens: int
    beams: int = 1
    penalty_alpha: float = 0.0  # above zero for contrastive search
    in_two_parts: bool = False  # time the prompt and the new tokens apart

    @property
    def warm_ups(self) -> int:
        """A prefix cache takes new memory for its first few prompts, which shows in a prefill."""
        if self.in_two_parts:  # which warms up on a short prompt
            return 0
        return 6 if self.new_tokens == 1 else 1

    @property
    def counted_tokens(self) -> int:
        """What a rate counts: the prompts' tokens for a prefill, or else the new ones."""
        is_prefill = self.new_tokens == 1
        return self.prompts * (self.prompt_tokens if is_prefill else self.new_tokens)


WORKLOADS = {
    "single": Workload(prompts=1, prompt_tokens=32, new_tokens=128),
    "prefill": Workload(prompts=1, prompt_tokens=512, new_tokens=1),
    "batch": Workload(prompts=16, prompt_tokens=32, new_tokens=64),
    "beam": Workload(prompts=1, prompt_tokens=32, new_tokens=64, beams=4),
    "contrastive": Workload(prompts=1, prompt_tokens=32, new_tokens=128, penalty_alpha=0.6),
}
LONG = Workload(prompts=1, prompt_tokens=4096, new_tokens=128, in_two_parts=True)


def parse_workload(label: str) -> Workload:
    """One of the names above, or PROMPTSxLENGTH+NEW such as 8x100+200."""
    named = WORKLOADS | {"long": LONG}
    if label in named:
        return named[label]
    sizes = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)\+([1-9]\d*)", label)
    if not sizes:
        raise ValueError(f"{label} is not one of {', '.join(named)}, nor a size like 8x100+200")
    return Workload(*map(int, sizes.groups()))


def read_folded(path: Path) -> str:
    """The text, with each run of white space as one space."""
    return " ".join(path.read_text(encoding="utf-8").split())


def passages(ids: list[int], workload: Workload, seed: int) -> list[list[int]]:
    """The workload's prompts for one seed, cut from a text."""
    room = len(ids) - workload.prompt_tokens
    if room < 1:
        raise ValueError(f"the text is too short for prompts of {workload.prompt_tokens} tokens")
    starts = [(seed * _SEED_STRIDE + row * _ROW_STRIDE) % room for row in range(workload.prompts)]
    return [ids[start : start + workload.prompt_tokens] for start in starts]


class FreshSeeds:
    """Deals seeds whose passages open unlike any dealt before, so no prefix cache holds them."""

    def __init__(self, ids: list[int], first_seed: int = 0) -> None:
        self._ids = ids
        self._first_seed = first_seed
        self._openings: set[tuple[int, ...]] = set()

    def take(self, workload: Workload, count: int) -> list[int]:
        seeds = []
        for seed in range(self._first_seed, self._first_seed + _MOST_SEEDS_TRIED):
            prompts = passages(self._ids, workload, seed)
            openings = {tuple(prompt[:_OPENING_TOKENS]) for prompt in prompts}
            if len(openings) < len(prompts) or openings & self._openings:
                continue
            self._openings |= openings
            seeds.append(seed)
            if len(seeds) == count:
                return seeds
        raise ValueError("the text is too short to give every prompt an opening of its own")
