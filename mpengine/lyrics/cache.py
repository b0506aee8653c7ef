"""Tables that are slow to build, and that many threads ask for at once."""

import threading
from collections.abc import Callable
from functools import lru_cache


class _Entry[Result]:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.results: list[Result] = []  # empty until it is built


def build_once[*Arguments, Result](
    build: Callable[[*Arguments], Result], most_kept: int = 1
) -> Callable[[*Arguments], Result]:
    """As `lru_cache`, except that threads which want the same result wait for one to build it.

    Threads that want different results do not wait for each other. A failure is not remembered.
    """
    entries_lock = threading.Lock()

    @lru_cache(most_kept)
    def entry_for(*_: object) -> _Entry[Result]:
        return _Entry()

    def get(*arguments: *Arguments) -> Result:
        with entries_lock:
            entry = entry_for(*arguments)
        with entry.lock:
            if not entry.results:
                entry.results.append(build(*arguments))
            return entry.results[0]

    return get
