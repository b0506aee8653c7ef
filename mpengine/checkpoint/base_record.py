"""What an adapter from `train` records about its base, beyond the name that PEFT keeps."""

from pathlib import Path
from typing import NamedTuple, Self

from mpengine.checkpoint.files import BASE_RECORD
from mpengine.checkpoint.jsonfile import Settings, write_json
from mpengine.checkpoint.weights import Checkpoint


class BaseRecord(NamedTuple):
    fingerprint: str
    is_bundled: bool  # its path differs between installs
    num_attention_heads: int  # which CPM's files do not store

    @classmethod
    def of(cls, base: Checkpoint) -> Self:
        return cls(base.fingerprint, base.is_bundled, base.config.num_heads)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (folder / BASE_RECORD).exists():
            return None
        record = Settings.read(folder / BASE_RECORD)
        return cls(
            record.text("fingerprint", ""),
            record.flag("is_bundled", False),
            record.size("num_attention_heads"),
        )

    def write(self, folder: Path) -> None:
        write_json(folder / BASE_RECORD, self._asdict())
