"""How the kernels are compiled and cached."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, TypeAlias, get_type_hints

import numba
from numba import types
from numba.core import event

Floats: TypeAlias = Annotated[Any, types.CPointer(types.float32)]
Halves: TypeAlias = Annotated[Any, types.CPointer(types.uint16)]
Bytes: TypeAlias = Annotated[Any, types.CPointer(types.uint8)]
Indices: TypeAlias = Annotated[Any, types.CPointer(types.int32)]
Integers: TypeAlias = Annotated[Any, types.CPointer(types.int64)]

# Sums may be reordered into vectors. Infinities and NaN keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
_SOURCES = sorted(Path(__file__).parent.parent.rglob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def _can_cache() -> bool:
    """Beside the sources, or failing that in the user's cache folder. There may be neither."""
    try:
        numba.njit(_can_cache, cache=True)
    except RuntimeError:
        return False
    return True


_CACHE = _can_cache()


def _versioned(function: Callable[..., Any]) -> Callable[..., Any]:
    # Numba's cache sees changes to a function's own file, but not to the files that it calls.
    function.__qualname__ += _DIGEST
    return function


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function for other compiled code to inline."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


def compiled(function: Callable[..., Any], parallel: bool = False) -> Any:
    """Compile a function for Python to call."""
    return numba.njit(_versioned(function), cache=_CACHE, nogil=True, parallel=parallel, **_OPTIONS)


class Kernel:
    """A function (task, *arguments) for a tape, compiled when first used.

    Every argument is a 64-bit word: an int, one of the pointer types above, or a float's bits.
    """

    def __init__(self, function: Callable[..., None], variant: int = 0) -> None:
        function.__qualname__ += f"_{variant}_"
        self._function = _versioned(function)

    @cached_property
    def native(self) -> Any:
        hints = get_type_hints(self._function, include_extras=True)
        del hints["return"]
        words = [types.int64 if hint is int else hint.__metadata__[0] for hint in hints.values()]
        return numba.cfunc(types.void(*words), cache=_CACHE, **_OPTIONS)(self._function)


@cache
def _announce() -> None:
    logging.getLogger(__name__).info("compiling the kernels for this processor (first run only)")


class CompileNotice(event.Listener):
    """While installed for "numba:compile", explains the wait."""

    def on_start(self, _: event.Event) -> None:
        _announce()

    def on_end(self, _: event.Event) -> None:
        pass
