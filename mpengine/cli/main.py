"""The entry point: one line and an exit status for every way of ending."""

import logging
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from mpengine import __version__
from mpengine.cli import shutdown, streams
from mpengine.cli.commands import COMMANDS, overview
from mpengine.errors import EngineError, InputError
from mpengine.runtime.startup import launcher_world

_FAILED = 1
_BAD_INPUT = 2
_SIGNALLED = 128  # plus the signal's number, as shells report it

_log = logging.getLogger("mpengine")


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    streams.prepare()
    _log_to_stderr()
    try:
        # Under a launcher only rank 0 gets past this line, so a bad flag is reported once.
        world = launcher_world()
        if world:
            shutdown.watch(world)
        shutdown.catch_signals()
        status = _run_command(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except InputError as error:
        _log.error("error: %s", " ".join(str(error).splitlines()))
        status = _BAD_INPUT
    except shutdown.Terminated as terminated:
        _log.error("%s", terminated.cause)
        status = terminated.status
    except KeyboardInterrupt:
        _log.error("interrupted")
        status = _SIGNALLED + signal.SIGINT
    except BrokenPipeError:  # the reader has had enough, as `| head` does
        status = _SIGNALLED + signal.SIGPIPE
    except (EngineError, OSError) as error:
        _log.error("error: %s", error)
        status = _FAILED
    shutdown.ignore_further_signals()
    streams.drop_unwritable_text()
    sys.exit(status)


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("mpengine: %(message)s"))
    _log.addHandler(handler)
    _log.setLevel(logging.INFO)
    _log.propagate = False


def _run_command(arguments: Sequence[str]) -> int:
    # Launchers put --local-rank=N before the script's own arguments.
    own = [word for word in arguments if not word.startswith(("--local-rank=", "--local_rank="))]
    command = own[0] if own else "--help"
    if command in COMMANDS:
        return import_module(f"mpengine.cli.{command}").run(own[1:])
    if command == "--version":
        print(f"mpengine {__version__}")
    elif command in ("-h", "--help", "help"):
        print(overview())
    elif command.startswith("-"):
        raise InputError(f"a command comes first, as in: mpengine generate {command}")
    else:
        raise InputError(f"unknown command {command}: choose one of {', '.join(COMMANDS)}")
    return 0
