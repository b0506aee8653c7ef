"""Model-parallel generation with Qwen, Llama and GPT-2, made for Chinese lyrics and long text."""

from mpengine.decoding.request import Chunk, Request, Result
from mpengine.engine import Engine
from mpengine.errors import EngineError, InputError
from mpengine.lyrics.check import Report, check
from mpengine.lyrics.songs import render
from mpengine.options import Form, SamplingParams
from mpengine.training.api import TrainingResult, train

__all__ = [
    "Chunk",
    "Engine",
    "EngineError",
    "Form",
    "InputError",
    "Report",
    "Request",
    "Result",
    "SamplingParams",
    "TrainingResult",
    "check",
    "render",
    "train",
]
__version__ = "0.2.0"
