"""Every option, declared once. The flags, the YAML keys and the HTTP fields follow from these."""

import re
import unicodedata
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from mpengine.errors import InputError
from mpengine.kernels.interface import Precision

MOST_SAMPLES = 10_000
MOST_BEAMS = 256
MOST_FORM_LINES = 1000
MOST_LINE_CHARACTERS = 200
MOST_SONG_CHARACTERS = 100_000

PathText = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, Path) else v)]
Phrases = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=1000)], ...],
    BeforeValidator(lambda v: [v] if isinstance(v, str) else v),
]


def _split_list(value: Any) -> Any:
    """Lists may be typed as one string, with commas of either width or with spaces."""
    items = value if isinstance(value, list | tuple) else [value]
    return [
        part
        for item in items
        for part in (_LIST_ITEM.findall(item) if isinstance(item, str) else [item])
    ]


def _split_words(value: Any) -> Any:
    items = value if isinstance(value, list | tuple) else [value]
    return [
        w.strip()
        for item in items
        for w in re.split("[,，、;；\n]|(?<![ -~]) +", str(item))
        if w.strip()
    ]


def _scheme(value: Any) -> Any:
    letters = "".join(_LIST_ITEM.findall(unicodedata.normalize("NFKC", str(value))))
    if not re.fullmatch("[A-Za-z]+", letters):
        raise ValueError(
            f"rhyme_scheme must be letters such as AABA, x for a free line, not {value!r:.40}"
        )
    return letters.upper().replace("X", "x")


_LIST_ITEM = re.compile(r"[^\s,，、;；/]+")
Lengths = Annotated[
    tuple[
        Annotated[
            int,
            Field(ge=1, le=MOST_LINE_CHARACTERS),
            BeforeValidator(
                lambda v: unicodedata.normalize("NFKC", v) if isinstance(v, str) else v
            ),
        ],
        ...,
    ],
    BeforeValidator(_split_list),
]
Words = Annotated[tuple[Annotated[str, Field(max_length=50)], ...], BeforeValidator(_split_words)]


def option(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Options(BaseModel):
    """Checked, immutable values that remember which of them were given. None means not given."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            raise InputError(self._explain(error.errors()[0])) from None

    @classmethod
    def _explain(cls, problem: Any) -> str:
        if problem["type"] == "value_error":
            return str(problem["ctx"]["error"])
        name = str(problem["loc"][0]) if problem["loc"] else "an option's name"
        if problem["type"] == "extra_forbidden":
            similar = get_close_matches(name, cls.model_fields, n=1)
            return f"unknown option {name}" + "".join(f"; did you mean {s}?" for s in similar)
        return (
            f"{name}: {problem['msg'][0].lower()}{problem['msg'][1:]}, not {problem['input']!r:.60}"
        )

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**self.given() | changes)


class EngineOptions(Options):
    """The model and how it is run."""

    model: PathText | None = option(None, "hub name or folder (default: the bundled 宋词 model)")
    tokenizer: PathText | None = option(None, "hub name or folder, if not the model's")
    num_attention_heads: int | None = option(None, "for checkpoints that do not store it", ge=1)
    start_token: str | None = option(None, "token that opens a prompt, if not the usual one")
    end_token: str | None = option(None, "token that ends a text, if not the usual one")
    newline_token: str | None = option(None, "token that stands for a line break")

    model_parallel: int | None = option(
        None,
        "ranks that share one copy of the model (default: all that were launched)",
        ge=1,
        le=128,
    )
    device: Literal["cpu", "cuda"] | None = option(None, "(default: cuda, if each rank has a GPU)")
    precision: Precision = option("fp16", "of the weights and the cache")
    kernels: Literal["numba", "triton", "torch"] | None = option(
        None, "(default: numba on a CPU, torch on a GPU)"
    )
    threads: int | None = option(None, "for each rank (default: its share of the cores)", ge=1)
    window: int | None = option(None, "tokens the model sees at once (default: its limit)", ge=4)
    batch_size: int = option(16, "sequences that share a step", ge=1, le=1024)
    cache_size: int | None = option(
        None, "tokens in the KV cache (default: a window for each of the batch)", ge=1, le=1 << 24
    )
    speculate: bool = option(True, "guess tokens ahead where that is faster; the text is the same")
    draft_memory: int = option(512, "MiB that a 4-bit copy for guessing may take", ge=0)
    shared_memory: bool = option(True, "let CPU ranks on one host sum through shared memory")
    distributed_backend: Literal["nccl", "gloo"] = option("nccl", "between GPUs; CPUs use gloo")
    timeout: float = option(300, "seconds before a silent rank counts as lost", ge=2, le=1e6)


class Form(Options):
    """The lyric form. A line is one phrase, and its length counts Han characters."""

    line_lengths: Lengths = option((), "such as 7,7,5,5", max_length=MOST_FORM_LINES)
    rhyme_scheme: Annotated[str, BeforeValidator(_scheme)] | None = option(
        None, "such as AABA; x is a free line"
    )
    rhyme: str | None = option(
        None, "the first rhyme: a class (江阳), a final (ang) or a character"
    )
    acrostic: str | None = option(None, "each line's first character", max_length=MOST_FORM_LINES)
    template: str | None = option(
        None, "a text with _ for each character to fill", max_length=MOST_SONG_CHARACTERS
    )
    like: str | None = option(
        None, "a song whose line lengths and rhyme pattern to take", max_length=MOST_SONG_CHARACTERS
    )
    include_words: Words = option((), "words that must appear", max_length=100)
    ban_words: Words = option((), "words that must not", max_length=2000)
    line_candidates: int = option(8, "lines drawn for each that is kept", ge=1, le=64)
    max_line_repeats: int | None = option(None, "times that a line may come back", ge=0)

    @property
    def has_lines(self) -> bool:
        """Bans and a limit on repeats also work on a text of any shape."""
        shaping = (
            self.line_lengths,
            self.rhyme_scheme,
            self.rhyme,
            self.acrostic,
            self.include_words,
        )
        return any(shaping) or self.template is not None or self.like is not None


class SamplingParams(Options):
    """How one prompt is continued. What is not given comes from the model's generation config."""

    prompt_format: Literal["text", "lines"] | None = option(
        None, "lines: end each line with the model's line token (default if the prompt has <eod>)"
    )
    max_new_tokens: int = option(256, "-1: until stopped", ge=-1)
    ignore_eos: bool = option(False, "go on past the end token")
    stop: Phrases = option((), "end before this text; may be repeated", max_length=64)
    keep: int = option(0, "leading tokens that never leave the window", ge=0)

    temperature: float = option(1.0, "0: greedy", ge=0, le=1e4)
    top_k: int = option(0, "sample among the k likeliest tokens; 0: off", ge=0)
    top_p: float = option(1.0, "sample within this much probability; 0 or 1: off", ge=0, le=1)
    seed: int | None = option(
        None, "one seed gives one text (default: a fresh one)", ge=0, lt=2**64
    )
    num_samples: int = option(1, "texts for each prompt", ge=1, le=MOST_SAMPLES)
    repetition_penalty: float = option(
        1.0, "above 1 discourages tokens already used", ge=0.01, le=100
    )
    no_repeat_ngram_size: int = option(0, "never repeat this many tokens; 0: off", ge=0, le=256)
    logprobs: bool = option(False, "also give each new token's log-probability")
    top_logprobs: int = option(
        0, "with logprobs, also those of this many likeliest tokens", ge=0, le=20
    )

    num_beams: int = option(1, "above 1: beam search", ge=1, le=MOST_BEAMS)
    length_penalty: float = option(
        1.0, "higher makes beam search prefer longer texts", ge=-10, le=10
    )
    penalty_alpha: float = option(0.0, "above 0: contrastive search among top_k", ge=0, le=1)
    low_memory: bool = option(False, "run contrastive search's candidates one at a time")

    form: Form | None = option(None, "the lyric form")

    @classmethod
    def names(cls) -> list[str]:
        return [*cls.model_fields, *Form.model_fields]

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> Self:
        """As flags, rows and requests give them: the form's options may stand among the others."""
        flat = {name: values[name] for name in values.keys() & Form.model_fields.keys()}
        rest = {name: values[name] for name in values.keys() - flat.keys()}
        if isinstance(nested := rest.get("form"), dict | Form):
            flat = (nested.given() if isinstance(nested, Form) else nested) | flat
        return cls(**rest | {"form": Form(**flat)} if flat else rest)

    @property
    def search(self) -> Literal["sampling", "beam", "contrastive"]:
        return "beam" if self.num_beams > 1 else "contrastive" if self.penalty_alpha else "sampling"

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.search != "sampling":
            for name in sorted(self.model_fields_set & _FOREIGN[self.search]):
                if getattr(self, name) not in _OFF[name]:
                    raise ValueError(f"{name} cannot be combined with {self.search} search")
        if self.search == "beam" and self.num_samples > self.num_beams:
            raise ValueError(f"num_samples {self.num_samples} exceeds num_beams {self.num_beams}")
        if self.search == "beam" and self.max_new_tokens < 0:
            raise ValueError("beam search writes nothing until it ends: set max_new_tokens")
        if self.search == "contrastive" and self.num_samples > 1:
            raise ValueError("contrastive search has one answer: num_samples must be 1")
        return self

    def over(self, defaults: dict[str, Any]) -> Self:
        """Fill in what was not given, leaving out the defaults that belong to another search."""
        given = self.given()
        choice = {name: defaults.get(name) for name in ("num_beams", "penalty_alpha")}
        chooser = self if given.keys() & _CHOOSE_SEARCH else SamplingParams().replace(**choice)
        fitting = {k: v for k, v in defaults.items() if k not in _FOREIGN[chooser.search]}
        if self.form and (inherited := fitting.get("form")):
            given["form"] = inherited.replace(**self.form.given())
        return type(self)(**fitting | given)

    def settle(self, defaults: dict[str, Any]) -> Self:
        """As `over` the last defaults; after those, an option that lacks its search is an error."""
        params = self.over(defaults)
        if params.search == "contrastive" and not 2 <= params.top_k <= MOST_BEAMS:
            raise InputError(
                f"contrastive search (penalty_alpha) needs a top_k of 2 to {MOST_BEAMS}"
            )
        if params.form and params.form.given().get("line_candidates", 1) > 1:
            if not params.form.has_lines:
                raise InputError("line_candidates needs a form with lines, such as line_lengths")
            if params.search != "sampling" or not params.temperature:
                raise InputError("line_candidates needs sampling, not a search or temperature 0")
        if params.top_logprobs and not params.logprobs:
            raise InputError("top_logprobs needs logprobs")
        if params.search != "beam" and params.length_penalty != 1:
            raise InputError("length_penalty needs beam search: set num_beams")
        if params.search != "contrastive" and params.low_memory:
            raise InputError("low_memory needs contrastive search: set penalty_alpha")
        return params


_CHOOSE_SEARCH = {"temperature", "top_p", "num_beams", "penalty_alpha"}
_FOREIGN = {
    "sampling": {"num_beams", "length_penalty", "penalty_alpha"},
    "beam": {"temperature", "top_k", "top_p", "penalty_alpha"},
    "contrastive": {"temperature", "top_p", "num_beams", "length_penalty"},
}
# The values that ask for nothing, and so contradict no search.
_OFF = {"temperature": (0, 1), "top_k": (0,), "top_p": (0, 1), "penalty_alpha": (0,)}
_OFF |= {"num_beams": (1,), "length_penalty": (1,)}
