"""A condition variable that coroutines can wait on, as well as threads."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial


class Condition(threading.Condition):
    def __init__(self, lock: "threading.RLock") -> None:
        super().__init__(lock)
        self._wakers: list[Callable[[], object]] = []  # one for each coroutine that is waiting

    def notify_all(self) -> None:
        super().notify_all()
        while self._wakers:
            with suppress(RuntimeError):  # its event loop has closed
                self._wakers.pop()()

    async def await_unless(self, predicate: Callable[[], object], timeout: float | None) -> None:
        """Wait for the next notification, unless the predicate holds. Call it without the lock."""
        import asyncio  # which is slow to import, and which a caller has imported already

        loop = asyncio.get_running_loop()
        woken = asyncio.Event()
        wake = partial(loop.call_soon_threadsafe, woken.set)
        with self:
            if predicate():
                return
            self._wakers.append(wake)
        timer = None if timeout is None else loop.call_later(timeout, woken.set)
        try:
            await woken.wait()
        finally:
            if timer:
                timer.cancel()
            with self, suppress(ValueError):
                self._wakers.remove(wake)
