"""The file that a run writes: held against other runs, and never one of the run's inputs."""

import fcntl
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from mpengine.engine import Engine
from mpengine.errors import InputError

# The files of a model or a tokenizer. Others in their folders, such as an output, are the user's.
_MODEL_FILES = [
    "config.json",
    "*_config.json",
    "*.safetensors",
    "*.bin",
    "*.index.json",
    "latest",
    "latest_checkpointed_iteration.txt",
    "tokenizer.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "*.model",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.*",
    "additional_chat_templates/*.jinja",
]


class OutputFile:
    """A file that is claimed at once, but changed only when there is something to write.

    Until then an existing file stays whole, and a new one is removed again on closing.
    """

    def __init__(self, path: str, if_exists: str | None = None) -> None:
        """`if_exists` is advice for the user. If it is given, an existing file is refused."""
        self.path = Path(os.path.expanduser(path))
        self.kept_bytes = 0  # of the existing contents, which the first write follows
        self._has_written = False
        try:
            # A pipe or a device, such as /dev/null, has no contents to lose.
            self.is_regular = self.path.is_file() or not self.path.exists()
            self.is_new = False
            self.file = self._claim(if_exists) if self.is_regular else self.path.open("wb")
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}") from None

    def _claim(self, if_exists: str | None) -> IO[bytes]:
        self._target = Path(os.path.realpath(self.path))  # a link may point to no file yet
        try:
            file = self._target.open("x+b")
            self.is_new = True
        except FileExistsError:
            if if_exists:
                raise InputError(f"{self.path} exists: {if_exists}") from None
            file = self._target.open("r+b")
        # A run that held the lock a moment ago may have removed the file since we opened it.
        if not _lock(file) or not self._is_in_place(file):
            file.close()
            raise InputError(f"another run is writing {self.path}")
        return file

    def _is_in_place(self, file: IO[bytes]) -> bool:
        return _identity(file) == _identity(self._target)

    def write(self, content: str | bytes) -> None:
        if not content:
            return
        if self.is_regular and not self._has_written:
            self.file.seek(self.kept_bytes)
            self.file.truncate()
        self._has_written = True
        write_utf8(self.file, content)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.file:
            if self._has_written:
                with suppress(OSError):  # a pipe cannot be synced
                    os.fsync(self.file.fileno())
            if self.is_new and self._is_in_place(self.file) and not self._target.stat().st_size:
                self._target.unlink()


def write_utf8(file: IO[bytes], content: str | bytes) -> None:
    """Write and flush. A lone surrogate, which a JSON row may hold, becomes its JSON escape."""
    file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
    file.flush()


def protect_inputs(inputs: Iterable[str | Path], output: str | Path | None = None) -> None:
    """Refuse to go on if `output` or stdout is stdin or one of `inputs`, under whatever name."""
    outputs = {_identity(sys.stdout): "stdout", _identity(output): f"the output {output}"}
    outputs.pop(None, None)
    if not outputs:
        return
    for source in [sys.stdin, *inputs]:
        clash = outputs.get(_identity(source))
        if clash:
            name = "stdin" if source is sys.stdin else f"the input {source}"
            raise InputError(f"{clash} is the same file as {name}: write to another file")


def model_files(engine: Engine) -> Iterator[Path]:
    """The files that the model and its tokenizer were read from, or would be next time."""
    from mpengine.checkpoint.locate import locate_tokenizer

    checkpoint = engine.checkpoint
    shards = {
        piece.tensor.path for weight in checkpoint.weights.values() for piece in weight.pieces
    }
    yield from shards
    folders = {checkpoint.folder, checkpoint.tokenizer_folder}
    folders.update(shard.parent for shard in shards)
    if engine.options.tokenizer:
        tokenizer = locate_tokenizer(engine.options.tokenizer)
        yield tokenizer
        folders.add(tokenizer if tokenizer.is_dir() else tokenizer.parent)
    for folder in folders:
        for pattern in _MODEL_FILES:
            yield from folder.glob(pattern)


def _identity(file: str | Path | IO[Any] | None) -> tuple[int, int] | None:
    """The device and inode of a regular file, which all its names and links share."""
    if file is None:
        return None
    try:
        if isinstance(file, str | Path):
            status = os.stat(os.path.expanduser(file))
        else:
            status = os.fstat(file.fileno())
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _lock(file: IO[bytes]) -> bool:
    """False if another process has the lock. It lasts until the file is closed."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # a cluster's file system may have no locks
        pass
    return True
