"""Pairs of texts in random order, for a comparison by someone who does not know which is which."""

import json
import random
from collections.abc import Iterable
from pathlib import Path


def save_blind_pairs(folder: Path, name: str, pairs: Iterable[tuple[str, str]]) -> None:
    """Writes NAME.txt, and NAME-key.json with the side on which each pair's first text stands."""
    key = ""
    rows = []
    for number, pair in enumerate(pairs):
        key += random.SystemRandom().choice("AB")
        first, second = (
            "/".join(text.split()) for text in (pair if key[-1] == "A" else pair[::-1])
        )
        rows.append(f"{number} A {first} B {second}\n")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.txt").write_text("".join(rows))
    (folder / f"{name}-key.json").write_text(json.dumps(key))
