"""The interactive prompt."""

import logging
import os
import select
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from prompt_toolkit import PromptSession
from prompt_toolkit.input import Input, create_input
from prompt_toolkit.input.typeahead import store_typeahead
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import create_output

from mpengine.cli.answers import CONTROL_CHARACTERS, Answerer
from mpengine.cli.flags import parse_changes
from mpengine.decoding.request import Request
from mpengine.errors import InputError

_GREETING = """\
Type the opening words, and Enter. Alt-Enter adds a line; Esc or Ctrl-C cancels an answer.
/set --temperature 0.8 changes options, /reset undoes that, and Ctrl-D or stop leaves."""
_ESCAPE_SECONDS = 0.05  # with nothing after it for this long, Esc is not the start of an arrow key

_log = logging.getLogger(__name__)


def converse(answerer: Answerer) -> None:
    keyboard, bindings, initial = create_input(), KeyBindings(), answerer.params
    bindings.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    session = PromptSession[str](
        ">>> ",
        prompt_continuation="... ",
        key_bindings=bindings,
        input=keyboard,
        output=create_output(sys.stderr),
    )
    print(_GREETING, file=sys.stderr)
    # Raw throughout: a Ctrl-C that became a signal would reach torchrun, which ends the job.
    with keyboard.raw_mode():
        while True:
            try:
                line = session.prompt().strip()
                if line == "stop":
                    return
                if line.split()[:1] == ["/set"]:
                    changed = parse_changes(line.removeprefix("/set"), answerer.params)
                    answerer.engine.settle(changed)
                    answerer.params = changed
                elif line == "/reset":
                    answerer.params = initial
                elif line:
                    answerer.answer(line, partial(_cancel_by_key, keyboard, line))
            except KeyboardInterrupt:  # Ctrl-C clears the line
                continue
            except EOFError:
                return
            except InputError as error:
                _log.error("%s", error)


@contextmanager
def _cancel_by_key(keyboard: Input, prompt: str, request: Request) -> Iterator[None]:
    """Other keys are kept for the next prompt."""
    finished, finish = os.pipe()

    def listen() -> None:
        while not keyboard.closed:
            ready, _, _ = select.select([keyboard.fileno(), finished], [], [], _ESCAPE_SECONDS)
            for key in (
                keyboard.read_keys() if keyboard.fileno() in ready else keyboard.flush_keys()
            ):
                if key.key in (Keys.Escape, Keys.ControlC):
                    request.cancel()
                else:
                    store_typeahead(keyboard, [key])
            if finished in ready:
                return
        request.cancel()

    if request.continues_prompt and sys.stdout.isatty():  # so that the first line reads whole
        opening = prompt.rpartition("\n")[2].translate(CONTROL_CHARACTERS)
        print(f"\x1b[2m{opening}\x1b[0m", end="", file=sys.stderr, flush=True)
    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield
    finally:
        os.close(finish)
        listener.join()
        os.close(finished)
