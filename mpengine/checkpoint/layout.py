"""The record, in a trained model's folder, of how `train` showed it songs (see text/layout.py)."""

from pathlib import Path
from typing import NamedTuple

from mpengine.checkpoint.files import LAYOUT_FILE
from mpengine.checkpoint.jsonfile import Settings, write_json
from mpengine.errors import InputError

LAYOUT_VERSION = 1


class DataLayout(NamedTuple):
    version: int = LAYOUT_VERSION
    tunes: tuple[str, ...] = ()  # those that the model was trained on


def read_layout(*folders: Path) -> DataLayout | None:
    """The record of the first of the folders that has one."""
    path = next(
        (folder / LAYOUT_FILE for folder in folders if (folder / LAYOUT_FILE).exists()), None
    )
    if path is None:
        return None
    record = Settings.read(path)
    version = record.size("version")
    if version > LAYOUT_VERSION:
        raise InputError(
            f"{path.parent} was trained by a newer mpengine, in layout {version}, and this one "
            f"knows layouts up to {LAYOUT_VERSION}: upgrade mpengine"
        )
    return DataLayout(version, tuple(record.items("tunes", str)))


def write_layout(folder: Path, layout: DataLayout) -> None:
    write_json(folder / LAYOUT_FILE, layout._asdict())
