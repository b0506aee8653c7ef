import gc
import io
import json
import logging
import sys

import pytest

from mpengine.cli import generate


@pytest.fixture
def cli(tiny, tmp_path, monkeypatch, caplog):
    """Runs `mpengine generate` in this process, in an empty folder, and returns its status."""
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "mpengine")

    def run(*flags, piped=b""):
        if piped is not None:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
        model = ["--model", tiny.folder, "--precision", "fp32"]
        return generate.run([str(word) for word in (*model, *flags)])

    # The command freezes the collector, which here would keep every run's engine for good.
    monkeypatch.setattr(gc, "freeze", lambda: None)
    return run


@pytest.fixture
def batch(cli, tmp_path):
    """Runs a batch file with this content into out.jsonl, and returns the status and the rows."""

    def run(content, *flags, name="in.jsonl"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        status = cli("--max-new-tokens", 12, "--input-file", name, "--output", "out.jsonl", *flags)
        lines = (tmp_path / "out.jsonl").read_text("utf-8-sig").split("\n")
        return status, [json.loads(line) for line in lines if line.strip()]

    return run
