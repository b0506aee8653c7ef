"""How the kernels are compiled and cached."""

import hashlib
import logging
import multiprocessing
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import numba
from numba import types
from numba.core import event
from numba.core.caching import FunctionCache
from numba.np.ufunc import parallel as thread_pool

from mpengine.kernels.interface import SAMPLER_RECORD

# A kernel's parameters are annotated with `int` or one of these, and compiled as annotated.
# They are not `type` statements, which would hide their metadata from `get_type_hints`.
Floats = Annotated[Any, types.CPointer(types.float32)]
Halves = Annotated[Any, types.CPointer(types.uint16)]
Bytes = Annotated[Any, types.CPointer(types.uint8)]
Indices = Annotated[Any, types.CPointer(types.int32)]
Integers = Annotated[Any, types.CPointer(types.int64)]
SamplerRecords = Annotated[Any, types.CPointer(numba.from_dtype(SAMPLER_RECORD))]
FloatBits = Annotated[Any, types.int64]  # a float32, for `float_from_bits` to read

# Sums may be reordered into vectors. Infinities and NaN keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}

# Numba's cache sees changes to a function's own file, but not to the files that it calls.
# So each cached function's name ends with a digest of them all.
_HERE = Path(__file__).parent
_SHARED_SOURCES = [_HERE.parent / name for name in ("interface.py", "masks.py", "noise.py")]
_SOURCES = sorted([*_HERE.glob("*.py"), *_SHARED_SOURCES])
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]

_log = logging.getLogger(__name__)

# Numba starts its threads under a multiprocessing lock. With forkserver, the default start method,
# that lock needs a tracker process, which warns of a leak when a rank ends. With fork it has none.
with suppress(OSError):  # there is no /dev/shm, which Numba reports itself
    thread_pool._backend_init_process_lock = multiprocessing.get_context("fork").RLock()


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function for other compiled code to inline."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


class _Cached:
    """A function that is compiled, or read from Numba's cache on disk, when it is first used."""

    def __init__(self, function: Callable[..., None], variant: str, **options: bool) -> None:
        function.__qualname__ += f"_{variant}_{_DIGEST}"
        self._function = function
        self._options = options | _OPTIONS
        self.name = f"{function.__module__}.{function.__name__}"
        self.parameters = get_type_hints(function, include_extras=True)
        del self.parameters["return"]

    def _compile_with(self, decorator: Callable[..., Any]) -> Any:
        hints = self.parameters.values()
        signature = types.void(*(types.int64 if h is int else h.__metadata__[0] for h in hints))

        def compile(cache: bool) -> Any:
            return decorator(signature, cache=cache, **self._options)(self._function)

        try:
            return compile(cache=True)
        except Exception:  # unpickling a damaged cache file can raise anything
            _log.debug("discarding the cache of %s", self.name, exc_info=True)
        try:
            FunctionCache(self._function).flush()
            return compile(cache=True)
        except (OSError, RuntimeError):  # the disk is full, or Numba finds no folder to write to
            return compile(cache=False)


class Kernel(_Cached):
    """A function (task, tasks, *arguments) for a tape to call once for each task.

    Every argument is a 64-bit word. Closures of one function must each name their `variant`.
    """

    def __init__(self, function: Callable[..., None], variant: str = "") -> None:
        super().__init__(function, variant)

    @cached_property
    def native(self) -> Any:
        return self._compile_with(numba.cfunc)


class Compiled(_Cached):
    """A function for Python to call. It releases the GIL."""

    def __init__(self, function: Callable[..., None], parallel: bool = False) -> None:
        super().__init__(function, "", nogil=True, parallel=parallel)

    @cached_property
    def native(self) -> Any:
        return self._compile_with(numba.njit)


@cache
def _announce_once() -> None:
    _log.info("compiling the kernels for this processor (first run only)")


class CompileNotice(event.Listener):
    """While installed for "numba:compile", explains the wait."""

    def on_start(self, _: event.Event) -> None:
        _announce_once()

    def on_end(self, _: event.Event) -> None:
        pass
