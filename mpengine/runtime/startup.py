"""Getting an engine its world: the ranks that a launcher started, or new ones of its own."""

import atexit
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

from mpengine.errors import EngineError, InputError
from mpengine.runtime import launch, rendezvous, worker
from mpengine.runtime.mpi import end_mpi
from mpengine.runtime.world import World

_launcher_in_use = threading.Lock()


@cache
def launcher_world() -> World | None:
    """The ranks that a launcher started, if it did. On any but rank 0 this never returns."""
    launch.undo_default_binding()
    place = launch.find_launch()
    if place is None:
        return None
    if place.rank != 0:
        worker.serve(rendezvous.reach_first_rank(place), launched_as=place.rank)
    world = rendezvous.gather_world(place)
    launch.watch_launcher(world.fail)
    atexit.register(_leave, world)
    return world


def _leave(world: World) -> None:
    is_whole = not world.failure
    world.close()
    if is_whole:
        end_mpi()


def open_world(model_parallel: int | None) -> AbstractContextManager[World]:
    """The world for one engine, until that engine closes."""
    world = launcher_world()
    if world is None:
        return _spawn_world(model_parallel or 1)
    return _borrow_world(world)


@contextmanager
def _spawn_world(size: int) -> Iterator[World]:
    peers = [launch.spawn(worker.__name__) for _ in range(size - 1)]
    world = World(launch.LOOPBACK, peers)
    try:
        yield world
    except KeyboardInterrupt:
        # Ctrl-C has cut closing short, so a step may still be waiting for a stopped rank.
        world.fail("the engine is closed")
        raise
    finally:
        world.close()


@contextmanager
def _borrow_world(world: World) -> Iterator[World]:
    if world.failure:
        raise EngineError(world.failure)
    if not _launcher_in_use.acquire(blocking=False):
        raise InputError("a launcher's ranks serve one Engine at a time: close the other first")
    try:
        yield world
    finally:
        _launcher_in_use.release()
