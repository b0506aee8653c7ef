"""`mpengine generate`: one prompt, a batch file, piped lines, or the terminal."""

import gc
import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from mpengine.cli import shutdown
from mpengine.cli.answers import Answerer
from mpengine.cli.flags import Settings
from mpengine.cli.original import RESULT_FILE, OriginalOptions, translate
from mpengine.engine import Engine
from mpengine.errors import InputError
from mpengine.options import EngineOptions, Form, Options, PathText, SamplingParams, option
from mpengine.text.files import read_text
from mpengine.text.prompt import MOST_PROMPT_CHARACTERS

_log = logging.getLogger(__name__)


class FileOptions(Options):
    """Input and output. With no input, prompts are typed or piped."""

    prompt: str | None = option(None, "continue this text and leave")
    input_file: PathText | None = option(None, "a batch: one prompt a line, or JSONL")
    prompt_field: str = option("prompt", "where a JSONL row has its prompt")
    encoding: str | None = option(None, "of input files (default: detected)")
    output: PathText | None = option(None, "JSONL for a batch; otherwise a copy of the text")
    resume: bool = option(False, "finish the batch that --output holds part of")
    overwrite: bool = option(False, "replace an existing --output")


def run(arguments: Sequence[str]) -> int:
    settings = Settings(
        "generate", [FileOptions, SamplingParams, Form, EngineOptions, OriginalOptions], arguments
    )
    translate(settings.flags)
    translate(settings.config)
    if "max_new_tokens" in settings.flags:
        settings.config.pop("out_seq_length", None)
    files, original, options = (
        settings.of(FileOptions),
        settings.of(OriginalOptions),
        settings.of(EngineOptions),
    )
    params = settings.sampling({"prompt_format": "lines"} if original.load else {})
    _check(files, original, params)

    with ExitStack() as stack:
        prompt = files.prompt
        if original.input_text:
            prompt = read_text(original.input_text, files.encoding, MOST_PROMPT_CHARACTERS).rstrip(
                "\n"
            )
        if files.input_file:
            from mpengine.cli.batch import Batch

            batch = stack.enter_context(
                Batch(
                    files.input_file, files.prompt_field, files.encoding, files.output, files.resume
                )
            )
        original.check_shape(options)
        engine = stack.enter_context(Engine(**options.given()))
        shutdown.watch(engine.world)
        engine.settle(params)
        gc.freeze()  # or each full collection would walk all of torch's objects
        if files.input_file:
            return batch.run(engine, params, original.fit_length)

        copy = files.output or (RESULT_FILE if original.input_text else None)
        answerer = stack.enter_context(Answerer(engine, params, original.fit_length, copy))
        if prompt is not None:
            answerer.answer(prompt)
        elif sys.stdin.isatty():
            from mpengine.cli.terminal import converse

            converse(answerer)
        else:
            return _answer_lines(answerer, sys.stdin, files.encoding)
    return 0


def _check(files: FileOptions, original: OriginalOptions, params: SamplingParams) -> None:
    sources = {
        "--prompt": files.prompt,
        "--input-file": files.input_file,
        "--input-text": original.input_text,
    }
    if len(given := [flag for flag, value in sources.items() if value is not None]) > 1:
        raise InputError(f"give {given[0]} or {given[1]}, not both")
    if files.resume and (files.overwrite or not files.input_file or not files.output):
        raise InputError("--resume needs --input-file and --output, and no --overwrite")
    if params.logprobs and not files.input_file:
        raise InputError("--logprobs needs the JSONL output of --input-file")
    if files.output:
        output, source = Path(files.output).expanduser(), files.input_file or original.input_text
        if not output.parent.is_dir() or output.is_dir():
            raise InputError(f"cannot write {output}: it is a folder, or its folder does not exist")
        if output.is_file() and source and Path(source).exists() and output.samefile(source):
            raise InputError(f"{output} is both the input and the output")
        if output.is_file() and not (files.overwrite or files.resume):
            choice = "--resume or --overwrite" if files.input_file else "--overwrite"
            raise InputError(f"{output} exists: add {choice}")


def _answer_lines(answerer: Answerer, lines: TextIO, encoding: str | None) -> int:
    """Each line is answered as it arrives. A bad one is reported, and the rest go on."""
    try:
        lines.reconfigure(encoding=encoding or "utf-8-sig", errors="mpengine")  # type: ignore[attr-defined]
    except LookupError:
        raise InputError(f"unknown encoding {encoding}") from None
    status = 0
    for number, line in enumerate(map(str.strip, lines), 1):
        if line == "stop":
            break
        try:
            if line:
                answerer.answer(line)
        except InputError as error:
            _log.error("line %d: %s", number, error)
            status = 2
    return status
