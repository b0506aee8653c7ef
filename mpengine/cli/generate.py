"""`mpengine generate`: one prompt, a batch file, piped lines, or the terminal."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Literal

from mpengine.cli import original, shutdown, streams
from mpengine.cli.answers import Answerer, report_form
from mpengine.cli.flags import Settings
from mpengine.cli.outputs import OutputFile, model_files, protect_inputs
from mpengine.cli.results import ResultWriter, format_of_output
from mpengine.engine import Engine
from mpengine.errors import InputError
from mpengine.options import EngineOptions, Form, Options, PathText, SamplingParams, option
from mpengine.runtime.garbage import creating_lasting_objects
from mpengine.text import files as text_files
from mpengine.text.prompt import MOST_PROMPT_CHARACTERS

_SOME_PROMPTS_FAILED = 2  # the exit status of any bad input
# With one of these, the form says what to write, and so a terminal shows no prompt.
_FORM_INPUTS = ("theme", "couplet", "tune", "tones", "melody", "structure")

_log = logging.getLogger(__name__)


class FileOptions(Options):
    """Input and output. With no input, prompts are typed or piped. For an instruction-tuned model
    they are chat messages, unless --prompt-format says otherwise.
    """

    prompt: str | None = option(None, "answer this one prompt and leave")
    input_file: PathText | None = option(
        None, "a batch: one prompt a line, JSONL, or a CSV or TSV table with a header"
    )
    prompt_field: str = option("prompt", "the field or column that holds a row's prompt")
    encoding: str | None = option(
        None, "encoding of prompt, template and song files (default: detected; UTF-8 for a pipe)"
    )
    output: PathText | None = option(
        None, "for a batch, its JSONL (default: stdout); otherwise a copy of the text"
    )
    format: Literal["text", "lrc", "json", "midi", "musicxml"] | None = option(
        None, "of each result (default: text, or as --output ends in .lrc, .mid or .musicxml)"
    )
    resume: bool = option(False, "finish the batch that --output holds part of")
    resume_anyway: bool = option(False, "as --resume, even with another model or other options")
    overwrite: bool = option(False, "replace an existing --output")

    @property
    def resumes(self) -> bool:
        return self.resume or self.resume_anyway


def run(arguments: Sequence[str]) -> int:
    return _Command(arguments).run()


class _Command:
    """Checks the flags, claims the output and reads the input, all before it loads a model."""

    def __init__(self, arguments: Sequence[str]) -> None:
        groups = (Form, FileOptions, SamplingParams, EngineOptions, original.OriginalOptions)
        self._settings = Settings("generate", groups, arguments)
        original.translate(self._settings)
        self._files = self._settings.of(FileOptions)
        self._original = self._settings.of(original.OriginalOptions)
        self._engine_options = self._settings.of(EngineOptions)
        defaults = {"prompt_format": "lines"} if self._original.load else {}
        self._params = self._settings.sampling(defaults)
        self._output_path = self._files.output or None
        if self._original.input_text and not self._output_path:
            self._output_path = original.RESULT_FILE
        form = self._params.form
        self._form_is_input = any(getattr(form, name, None) for name in _FORM_INPUTS)
        prompt_files = filter(None, [self._files.input_file, self._original.input_text])
        self._inputs: list[str | Path] = [*prompt_files, *self._settings.files]
        self._refuse_contradictions()

    def run(self) -> int:
        protect_inputs(self._inputs, self._output_path)
        report_form(self._params)
        with self._claim_output() as output:
            if self._files.input_file is not None:
                return self._answer_batch(self._files.input_file, output)
            return self._answer_prompts(output)

    def _refuse_contradictions(self) -> None:
        files = self._files
        inputs = {
            "--prompt": files.prompt,
            "--input-file": files.input_file,
            "--input-text": self._original.input_text,
        }
        given = [flag for flag, value in inputs.items() if value is not None]
        if len(given) > 1:
            raise InputError(f"give {given[0]} or {given[1]}, not both")
        if not given and not self._form_is_input and sys.__stdin__ is None:
            raise InputError("stdin is closed: give --prompt or --input-file")
        if files.resumes and (files.overwrite or not files.input_file or not files.output):
            raise InputError("--resume needs --input-file and --output, and no --overwrite")
        if self._params.logprobs and not files.input_file:
            raise InputError("--logprobs needs the JSONL output of --input-file")

    def _claim_output(self) -> AbstractContextManager[OutputFile | None]:
        files = self._files
        if not self._output_path:
            streams.require_stdout()
            return nullcontext()
        # The original script replaces its result file without being asked.
        if files.overwrite or files.resumes or not files.output:
            return OutputFile(self._output_path)
        advice = "add --resume or --overwrite" if files.input_file else "add --overwrite"
        return OutputFile(self._output_path, if_exists=advice)

    @contextmanager
    def _open_engine(self) -> Iterator[Engine]:
        with creating_lasting_objects():
            self._original.check_shape(self._engine_options)
            engine = Engine(**self._engine_options.given())
        with engine:
            shutdown.watch(engine.world)
            protect_inputs(model_files(engine), self._output_path)
            engine.settle(self._params)  # a bad option ends the command, and not just each prompt
            yield engine

    def _answer_batch(self, path: str, output: OutputFile | None) -> int:
        from mpengine.cli.batch.run import BatchRun

        with text_files.open_text(path, self._files.encoding) as file:
            batch = BatchRun(file, path, self._files.prompt_field, output, self._files.format)
            batch.check_format(self._params)
            if self._files.resumes:
                batch.resume()
            with self._open_engine() as engine:
                failed_rows = batch.run(engine, self._params, self._files.resume_anyway)
        return _SOME_PROMPTS_FAILED if failed_rows else 0

    def _answer_prompts(self, copy: OutputFile | None) -> int:
        prompt = self._files.prompt
        if self._original.input_text is not None:
            prompt = read_prompt(self._original.input_text, self._files.encoding)
        elif prompt is None and self._form_is_input and sys.stdin.isatty():
            prompt = ""
        results = self._result_writer(copy)
        with self._open_engine() as engine:
            if results:
                results.inputs += model_files(engine)
            answerer = Answerer(engine, self._params, copy, results)
            if prompt is not None:
                answerer.answer(prompt)
            elif sys.stdin.isatty():
                from mpengine.cli.terminal import Terminal

                Terminal(answerer).run()
            else:
                return _answer_piped_lines(answerer, self._files.encoding)
        return 0

    def _result_writer(self, output: OutputFile | None) -> ResultWriter | None:
        """None for plain text, which is written as it comes."""
        format = self._files.format or format_of_output(self._files.output, self._params.form)
        if format == "text":
            return None
        results = ResultWriter(format, output, self._files.overwrite or not self._files.output)
        results.inputs += self._inputs
        results.prepare(self._params)
        return results


def read_prompt(path: str, encoding: str | None) -> str:
    """A whole file as one prompt, without the unseen spaces that end its lines and itself."""
    text = text_files.read_text(path, encoding, MOST_PROMPT_CHARACTERS)
    return "\n".join(line.rstrip() for line in text.rstrip().split("\n"))


def _answer_piped_lines(answerer: Answerer, encoding: str | None) -> int:
    """Each line is answered as it arrives. A bad one is reported, and the rest go on."""
    status = 0
    number = None
    with text_files.decode(sys.stdin.buffer, encoding) as stdin:
        for number, line in text_files.numbered_lines(stdin):
            if line == "stop":
                break
            try:
                if text_files.is_garbled(line):
                    raise InputError(text_files.wrong_encoding(stdin))
                answerer.answer(line)
            except InputError as error:
                _log.error("line %d: %s", number, error)
                status = _SOME_PROMPTS_FAILED
    if number is None and answerer.needs_no_prompt:  # as in a script, whose stdin is empty
        answerer.answer("")
    return status
