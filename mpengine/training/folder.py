"""A run's output folder: its record, its checkpoints, and in the end the model.

    training.json          the record, which names the latest checkpoint and the best
    checkpoints/step-N/    a file for each trained weight, with the optimizer's moments

A checkpoint counts only once the record names it, and the record is replaced in one rename. So a
run that is killed at any moment leaves a record whose checkpoints are whole.
"""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from mpengine.checkpoint.files import ADAPTER_CONFIG, CONFIG
from mpengine.errors import InputError
from mpengine.training.plan import TrainingPlan

RECORD = "training.json"
_CHECKPOINTS = "checkpoints"
_EXPORT = "export"
# What any model's folder may hold that would be read in place of the new model's own files.
_MODEL_FILES = (
    "*config.json", "model*.safetensors*", "pytorch_model*.bin*", "adapter_model.*", "tokenizer.*",
    "vocab.*", "merges.txt", "*.model", "added_tokens.json", "special_tokens_map.json",
    "chat_template.jinja", "latest_checkpointed_iteration.txt", "latest",
)  # fmt: skip


class Measurement(NamedTuple):
    step: int
    training_loss: float | None  # the mean since the last measurement
    held_out_loss: float | None


class Record(BaseModel):
    """All that `--resume` needs beside the checkpoint."""

    format: Literal[1] = 1
    recipe: dict[str, Any]  # the options that were given
    plan: TrainingPlan
    data_fingerprint: str
    base_fingerprint: str
    step: int = 0  # of the latest checkpoint
    best_step: int = 0  # 0 until there is a trained checkpoint
    tokens: int = 0
    history: list[Measurement] = []
    is_finished: bool = False


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._checkpoints = path / _CHECKPOINTS
        self._lock: int | None = None

    def read_record(self) -> Record | None:
        path = self.path / RECORD
        if not path.exists():
            return None
        try:
            return Record.model_validate_json(path.read_bytes())
        except ValidationError as error:
            problem = error.errors()[0]
            if problem["loc"] == ("format",):
                raise InputError(f"{path} is from a newer mpengine: upgrade") from None
            raise InputError(f"{path} is damaged: {problem['loc']} {problem['msg']}") from None

    def refuse_if_used(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"the output {self.path} is a file, not a folder")
        if not self.path.exists() or not any(self.path.iterdir()):
            return
        record = self.read_record()
        if record and not record.is_finished:
            raise InputError(
                f"{self.path} holds an unfinished run: add --resume to go on, "
                "or --overwrite to start again"
            )
        raise InputError(f"{self.path} is not empty: choose another output, or add --overwrite")

    def lock(self) -> None:
        """Create the folder, and keep other runs out of it until this is closed."""
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is writing to {self.path}") from None

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def commit(self, record: Record) -> None:
        """Replace the record, and delete the checkpoints that it does not name."""
        self._checkpoints.mkdir(exist_ok=True)
        draft = self._checkpoints / RECORD
        _write_durably(draft, record.model_dump_json(indent=1).encode())
        draft.replace(self.path / RECORD)
        _sync(self.path)
        kept = [] if record.is_finished else [record.step, record.best_step]
        for folder in self._checkpoints.glob("step-*"):
            if folder not in map(self._checkpoint, kept):
                shutil.rmtree(folder)
        if not any(self._checkpoints.iterdir()):
            self._checkpoints.rmdir()

    def _checkpoint(self, step: int) -> Path:
        return self._checkpoints / f"step-{step}"

    def save(self, step: int, states: Iterable[tuple[str, dict[str, Tensor]]]) -> None:
        folder = self._checkpoint(step)
        folder.mkdir(parents=True, exist_ok=True)
        for name, state in states:
            _write_durably(folder / f"{name}.safetensors", save(state))
        _sync(folder)

    def load(self, step: int, name: str) -> dict[str, Tensor]:
        path = self._checkpoint(step) / f"{name}.safetensors"
        try:
            return load_file(path)
        except (OSError, SafetensorError) as error:
            raise InputError(f"the checkpoint {path} is missing or damaged ({error})") from None

    def publish(self, export: Callable[[Path], None]) -> None:
        """Write the model beside the checkpoints, and only then put it in place of any other."""
        draft = self._checkpoints / _EXPORT
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        export(draft)
        # Nothing opens a folder without its config, so that goes first and comes last.
        files = sorted(draft.iterdir(), key=lambda file: file.name in (CONFIG, ADAPTER_CONFIG))
        for file in files:
            _sync(file)
        for pattern in _MODEL_FILES:
            for file in self.path.glob(pattern):
                file.unlink()
        for file in files:
            file.replace(self.path / file.name)
        draft.rmdir()
        _sync(self.path)


def _write_durably(path: Path, contents: bytes) -> None:
    path.write_bytes(contents)
    _sync(path)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
