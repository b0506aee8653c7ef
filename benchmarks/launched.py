"""A contender whose ranks a launcher starts, perhaps on several hosts. It is their script too."""

import json
import logging
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any

from benchmarks.engines.public_api import Runner
from benchmarks.processes import THIS_CHECKOUT

_EXIT_SECONDS = 30


class LaunchedContender:
    """Rank 0 takes calls on a Unix socket, which it can reach from any network namespace."""

    def __init__(self, launchers: list[list[str]], options: dict[str, Any], folder: Path) -> None:
        self._log = folder / "log"
        with Listener(str(folder / "socket")) as listener, self._log.open("w") as log:
            script = ["-m", "benchmarks.launched", listener.address, json.dumps(options)]
            self._processes = [
                subprocess.Popen([*words, *script], cwd=THIS_CHECKOUT, stdout=log, stderr=log)
                for words in launchers
            ]
            self._connection = listener.accept()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Future:
        """Run function(the engine's runner, *arguments) on rank 0."""
        result: Future = Future()
        try:
            self._connection.send((function, arguments))
            result.set_result(self._connection.recv())
        except (EOFError, OSError):
            raise RuntimeError(self.log()) from None
        return result

    def log(self) -> str:
        return self._log.read_text()

    def close(self) -> None:
        self._connection.close()
        for process in self._processes:
            process.wait(_EXIT_SECONDS)


def generated_tokens(runner: Runner) -> list[list[int]]:
    return runner.generated


def main() -> None:
    from mpengine.runtime.startup import launcher_world

    logging.basicConfig(level=logging.INFO)
    launcher_world()  # only rank 0 returns
    options = json.loads(sys.argv[2])
    runner = Runner(options["model"], options["precision"])
    runner.options |= {"model_parallel": None} | options
    with Client(sys.argv[1]) as connection:
        while True:
            try:
                function, arguments = connection.recv()
            except EOFError:
                return
            connection.send(function(runner, *arguments))


if __name__ == "__main__":
    main()
