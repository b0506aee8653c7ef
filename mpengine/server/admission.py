"""Which calls get a place, so that the queue is bounded and no one client can hold all of it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus

from mpengine.errors import InputError
from mpengine.server.errors import HttpError

# A client counts as stalled once its socket has been full for this long, which takes more than a
# slow network: a stream is a few kilobytes a second.
_STALLED_SECONDS = 5


@dataclass(eq=False)
class Ticket:
    """An admitted call's places in the queue, one for each prompt."""

    prompts: int
    evict: Callable[[], None]  # ends the call, which has lost its places
    sending_since: float | None = None  # while it waits for its client to read

    @property
    def is_stalled(self) -> bool:
        if self.sending_since is None:
            return False
        return time.monotonic() - self.sending_since > _STALLED_SECONDS


class Admission:
    """Used from the event loop only."""

    def __init__(self, most_prompts: int) -> None:
        self._most_prompts = most_prompts
        self._tickets: set[Ticket] = set()

    @property
    def open_calls(self) -> int:
        return len(self._tickets)

    @property
    def open_prompts(self) -> int:
        return sum(ticket.prompts for ticket in self._tickets)

    @contextmanager
    def admit(self, prompts: int, evict: Callable[[], None]) -> Iterator[Ticket]:
        """Hold places for a call. A stalled call keeps its own until another needs them."""
        if prompts > self._most_prompts:
            raise InputError(f"a request may have {self._most_prompts} prompts")
        while not self._has_room(prompts):
            self._evict_stalled_call()
        ticket = Ticket(prompts, evict)
        self._tickets.add(ticket)
        try:
            yield ticket
        finally:
            self._tickets.discard(ticket)

    def _has_room(self, prompts: int) -> bool:
        """The largest open call counts as one prompt, so no single call can fill the queue."""
        largest = max((ticket.prompts for ticket in self._tickets), default=1)
        taken = self.open_prompts - largest + 1
        return not self._tickets or taken + prompts <= self._most_prompts

    def _evict_stalled_call(self) -> None:
        stalled = [ticket for ticket in self._tickets if ticket.is_stalled]
        if not stalled:
            message = f"the queue is full at {self._most_prompts} prompts"
            raise HttpError(HTTPStatus.TOO_MANY_REQUESTS, message, "queue_full")
        ticket = max(stalled, key=lambda ticket: ticket.prompts)
        self._tickets.remove(ticket)
        ticket.evict()
