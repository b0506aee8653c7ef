"""Packed weights kept on disk, so that a model which has been opened before need not be packed."""

import hashlib
import logging
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from mpengine.kernels.interface import BLOCK_TOKENS, Operators
from mpengine.runtime.setup import Setup

LEAST_CACHED_WEIGHTS = 2e7  # a smaller model is packed in a moment
_PACKING_CODE = ("checkpoint", "kernels", "model", "mpu")  # the packages that decide the bytes

_log = logging.getLogger(__name__)


def cache_folder() -> Path:
    return Path(os.environ.get("MPENGINE_CACHE") or os.path.expanduser("~/.cache/mpengine"))


@cache
def _code_digest() -> str:
    root = Path(__file__).parent.parent
    sources = sorted(path for name in _PACKING_CODE for path in (root / name).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class WeightCache:
    """One rank's entry. Whatever goes wrong with it, the weights are just packed again."""

    def __init__(self, ops: Operators, setup: Setup, rank: int, files_stamp: str) -> None:
        self._ops = ops
        self._most_bytes = setup.options.weight_cache * 2**30
        is_worth_it = setup.config.weight_count >= LEAST_CACHED_WEIGHTS
        self._is_used = bool(ops.packing and self._most_bytes and is_worth_it)
        # The window counts as far as it shortens the text that the head is calibrated on.
        key = (
            files_stamp, setup.config, rank, setup.group_size, ops.packing,
            min(setup.limits.window, BLOCK_TOKENS), _code_digest() if self._is_used else "",
        )  # fmt: skip
        self._path = cache_folder() / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.packed"

    def restore(self) -> bool:
        if not self._is_used:
            return False
        try:
            os.utime(self._path)  # the least recently used goes first
            with self._path.open("rb") as file:
                self._ops.restore_packed(file)
        except Exception:  # unpickling a damaged file can raise anything
            _log.debug("cannot use %s", self._path, exc_info=True)
            return False
        return True

    def save(self) -> None:
        if not self._is_used:
            return
        size = self._ops.packed_size()
        folder = self._path.parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if size > min(self._most_bytes, shutil.disk_usage(folder).free / 2):
                return
            _evict(folder, down_to=self._most_bytes - size)
            # Only its owner can read a temporary file, as befits a copy of a private model.
            with tempfile.NamedTemporaryFile(
                suffix=".packed", dir=folder, delete_on_close=False
            ) as file:
                self._ops.save_packed(file)
                file.flush()
                os.fsync(file.fileno())  # or a crash could leave zeros under the right name
                os.replace(file.name, self._path)
        except OSError:
            _log.debug("cannot write %s", self._path, exc_info=True)


def _evict(folder: Path, down_to: float) -> None:
    entries = sorted(folder.glob("*.packed"), key=os.path.getmtime, reverse=True)
    kept_bytes = 0
    for path in entries:
        kept_bytes += path.stat().st_size
        if kept_bytes > down_to:
            path.unlink(missing_ok=True)
