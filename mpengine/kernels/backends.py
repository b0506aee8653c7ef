"""The back ends by name, and where each can run. None is imported until it is chosen."""

import os
import pkgutil
import shutil
import sysconfig
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, get_args

import torch

from mpengine.kernels.cpu.target import IS_SUPPORTED
from mpengine.kernels.interface import Operators, Precision

_ALL_PRECISIONS: tuple[Precision, ...] = get_args(Precision)
_AMPERE = (8, 0)


class BackEnd(NamedTuple):
    class_path: str
    precisions: tuple[Precision, ...]
    # Given whether this host has a GPU that torch can use: the kinds of device that it runs on.
    find_devices: Callable[[bool], set[str]]
    needs: str  # for the message to a user who names it where it cannot run

    def load(self) -> type[Operators]:
        return pkgutil.resolve_name(self.class_path)


def _numba_devices(_has_gpu: bool) -> set[str]:
    return {"cpu"} if IS_SUPPORTED else set()


def _triton_devices(has_gpu: bool) -> set[str]:
    if os.environ.get("TRITON_INTERPRET") == "1":
        return {"cpu"}
    if not (has_gpu and find_spec("triton")):
        return set()
    # Triton builds each kernel's launcher as a C extension.
    has_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    is_recent = torch.cuda.get_device_capability(0) >= _AMPERE
    return {"cuda"} if has_compiler and has_headers and is_recent else set()


# The fastest come first.
BACK_ENDS = {
    "numba": BackEnd(
        "mpengine.kernels.cpu.operators:CpuOperators",
        _ALL_PRECISIONS,
        _numba_devices,
        "device cpu, with AVX2 or Arm64",
    ),
    "triton": BackEnd(
        "mpengine.kernels.cuda.operators:TritonOperators",
        ("fp32", "fp16", "int8"),
        _triton_devices,
        "device cuda, with an Ampere or later, a C compiler and Python's headers",
    ),
    "torch": BackEnd(
        "mpengine.kernels.reference:TorchOperators",
        _ALL_PRECISIONS,
        lambda _has_gpu: {"cpu", "cuda"},
        "torch",
    ),
}


def fastest_on_cpu() -> type[Operators]:
    usable = (each for each in BACK_ENDS.values() if "cpu" in each.find_devices(False))
    return next(usable).load()
