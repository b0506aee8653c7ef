"""The interactive prompt."""

import logging
import os
import re
import select
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from prompt_toolkit import PromptSession
from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import store_typeahead
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import create_output

from mpengine.cli.answers import Answerer, Message, print_dimmed, report_form
from mpengine.cli.flags import Settings
from mpengine.cli.outputs import protect_inputs
from mpengine.cli.typed import split_words
from mpengine.decoding.request import Request
from mpengine.errors import InputError
from mpengine.options import Form, SamplingParams

_TEXT_GREETING = """\
Type the opening words, and Enter. Alt-Enter adds a line; Esc or Ctrl-C cancels an answer.
/set --tune 浣溪沙 changes options, /reset undoes that, and Ctrl-D or stop leaves."""
_CHAT_GREETING = """\
Type a message, and Enter. Alt-Enter adds a line; Esc or Ctrl-C cancels an answer.
/set --temperature 0.8 changes options, /reset starts afresh, and Ctrl-D or stop leaves."""
_FORM_GREETING = "Enter alone writes the form."
_COMMAND = re.compile(r"/[A-Za-z]+")
_ESCAPE_SECONDS = 0.05  # with nothing after it for this long, Esc is not the start of an arrow key

_log = logging.getLogger(__name__)


class Terminal:
    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer
        self._initial_params = answerer.params
        self._conversation: list[Message] = []
        self._keyboard = create_input()

    def run(self) -> None:
        bindings = KeyBindings()
        bindings.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        session = PromptSession[str](
            ">>> ",
            prompt_continuation="... ",
            key_bindings=bindings,
            input=self._keyboard,
            output=create_output(sys.stderr),
        )
        is_chat = self._answerer.params.asks_for_chat
        print(_CHAT_GREETING if is_chat else _TEXT_GREETING, file=sys.stderr)
        if self._answerer.needs_no_prompt:
            print(_FORM_GREETING, file=sys.stderr)
        # Raw throughout: a Ctrl-C that became a signal would reach torchrun, which ends the job.
        with self._keyboard.raw_mode():
            while True:
                try:
                    line = session.prompt().strip()
                    if line == "stop":
                        return
                    self._obey(line)
                except KeyboardInterrupt:  # Ctrl-C clears the line
                    continue
                except EOFError:
                    return
                except InputError as error:
                    _log.error("%s", error)

    def _obey(self, line: str) -> None:
        if not line and not self._answerer.needs_no_prompt:
            return
        if line.split()[:1] == ["/set"]:
            change_options(self._answerer, line.removeprefix("/set"))
        elif line == "/reset":
            self._answerer.params = self._initial_params
            self._conversation = []
        elif _COMMAND.fullmatch(line):  # or a typing mistake would become part of the conversation
            raise InputError(f"unknown command {line}: there are /set, /reset and stop")
        else:
            listening = partial(self._while_answering, line)
            self._conversation += self._answerer.answer(line, self._conversation, listening)

    @contextmanager
    def _while_answering(self, prompt: str, request: Request) -> Iterator[None]:
        if request.continues_prompt and sys.stdout.isatty() and self._answerer.shows_text:
            print_dimmed(prompt.rpartition("\n")[2])  # so that the answer's first line reads whole
        # Closing the pipe's writing end wakes the listener, and tells it to stop.
        stop_reader, stop_writer = os.pipe()
        listener = threading.Thread(target=self._listen, args=(request, stop_reader), daemon=True)
        listener.start()
        try:
            yield
        finally:
            os.close(stop_writer)
            listener.join()
            os.close(stop_reader)

    def _listen(self, request: Request, stop_reader: int) -> None:
        """Cancel the request on Esc, Ctrl-C or a hang-up. Other keys wait for the next prompt."""
        keyboard = self._keyboard
        while not keyboard.closed:
            ready, _, _ = select.select([keyboard.fileno(), stop_reader], [], [], _ESCAPE_SECONDS)
            keys = keyboard.read_keys() if keyboard.fileno() in ready else keyboard.flush_keys()
            for press in keys:
                if press.key in (Keys.Escape, Keys.ControlC):
                    request.cancel()
                else:
                    store_typeahead(keyboard, [press])
            if stop_reader in ready:
                return
        request.cancel()


def change_options(answerer: Answerer, flags: str) -> None:
    """Carry out `/set`. If anything is wrong with the flags, the options stay as they were."""
    try:
        settings = Settings("/set", [Form, SamplingParams], split_words(flags))
    except ValueError as error:  # such as an unclosed quote
        raise InputError(str(error)) from None
    except SystemExit as exit:
        if exit.code:  # a signal, and not the end of --help
            raise
        return
    protect_inputs(settings.files, answerer.copy.path if answerer.copy else None)
    params = settings.sampling(answerer.params.given())
    answerer.engine.settle(params)
    if answerer.results:
        answerer.results.inputs += settings.files
        answerer.results.prepare(params)
    if params.form != answerer.params.form:
        report_form(params)
    answerer.params = params
