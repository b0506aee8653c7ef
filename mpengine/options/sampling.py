"""The options of a request, and how layers of them combine."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from mpengine.errors import InputError
from mpengine.kernels.interface import MOST_BIASED
from mpengine.options.base import COMPOSED, Options, option
from mpengine.options.form import Form

MOST_SAMPLES = 10_000
MOST_BEAMS = 256
MOST_BAD_WORDS = 10_000
MOST_BAD_WORD_TOKENS = 64

type Search = Literal["sampling", "beam", "contrastive"]

# A layer that gives one of these has chosen its search, whatever the layers beneath it chose.
_CHOOSES_SEARCH = {"temperature", "top_p", "min_p", "num_beams", "penalty_alpha"}
_UNUSED_BY: dict[Search, set[str]] = {
    "sampling": {"num_beams", "length_penalty", "penalty_alpha"},
    "beam": {"temperature", "top_k", "top_p", "min_p", "penalty_alpha"},
    "contrastive": {"temperature", "top_p", "min_p", "num_beams", "length_penalty"},
}
# The values that ask for nothing, and so contradict no search.
_NEUTRAL_VALUES = {
    "temperature": (0, 1),
    "top_k": (0,),
    "top_p": (0, 1),
    "min_p": (0,),
    "num_beams": (1,),
    "length_penalty": (1,),
    "penalty_alpha": (0,),
}
_LENGTH_LIMITS = {"max_new_tokens", "max_length"}
_CHAT_OPTIONS = {"system", "thinking"}


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _split_ids(value: Any) -> Any:
    """A flag gives a run of token ids as one string, such as `5,17`."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _parse_biases(value: Any) -> Any:
    """(id, bias) pairs, from a mapping, or from strings such as `5:-100,17:2` or a JSON object."""
    if isinstance(value, Mapping):
        return list(value.items())
    if not isinstance(value, str | list | tuple):
        raise ValueError(f"logit_bias must map token ids to numbers, not {value!r:.60}")
    pairs: list[Any] = []
    for item in _as_list(value):
        pairs += _typed_biases(item) if isinstance(item, str) else [item]
    return pairs


def _typed_biases(text: str) -> list[list[str]]:
    entries = re.findall(r"[^,{}]+", re.sub(r"""[\s"']""", "", text))
    pairs = [entry.split(":") for entry in entries]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"logit_bias must be ids and biases such as 5:-100,17:2, not {text!r:.60}")
    return pairs


def _by_token(pairs: tuple[tuple[int, float], ...]) -> tuple[tuple[int, float], ...]:
    """A token that is named twice has its last bias."""
    return tuple(sorted(dict(pairs).items()))


# A type checker sees what a caller may pass, and pydantic the tuples that it makes of that.
if TYPE_CHECKING:
    type StopStrings = Sequence[str]
    type TokenRuns = Sequence[Sequence[int]]
    type Biases = Mapping[int, float] | Sequence[tuple[int, float]]
else:
    StopString = Annotated[str, Field(min_length=1, max_length=1000), COMPOSED]
    StopStrings = Annotated[tuple[StopString, ...], BeforeValidator(_as_list)]
    TokenId = Annotated[int, Field(ge=0)]
    TokenRun = Annotated[
        tuple[TokenId, ...],
        Field(min_length=1, max_length=MOST_BAD_WORD_TOKENS),
        BeforeValidator(_split_ids),
    ]
    TokenRuns = Annotated[tuple[TokenRun, ...], BeforeValidator(_as_list)]
    Biases = Annotated[
        tuple[tuple[TokenId, Annotated[float, Field(ge=-100, le=100)]], ...],
        Field(max_length=MOST_BIASED),
        BeforeValidator(_parse_biases),
        AfterValidator(_by_token),
    ]


class SamplingParams(Options):
    """How one prompt is continued. What is not given comes from the model's generation config."""

    HEADINGS: ClassVar = {
        "max_new_tokens": "Length",
        "temperature": "Sampling",
        "num_beams": "Beam and contrastive search",
    }

    prompt_format: Literal["text", "lines", "chat"] | None = option(
        None,
        "text: as typed; lines: end each line with the model's line token (default if the prompt "
        "has <eod>); chat: a user's message in the model's chat template",
    )
    system: str | None = option(None, "the system prompt of a chat")
    thinking: bool | None = option(
        None, "let a thinking model reason before it answers (default: as its template has it)"
    )

    max_new_tokens: int = option(256, "-1: until stopped", ge=-1)
    min_new_tokens: int = option(0, "keep the end token out until this many are written", ge=0)
    max_length: int | None = option(None, "as max_new_tokens, but counting the prompt", ge=1)
    ignore_eos: bool = option(False, "go on past the end token")
    stop: StopStrings = option((), "end before this text; may be repeated", max_length=64)
    keep: int = option(0, "leading tokens that never leave the window", ge=0)

    temperature: float = option(1.0, "0: greedy", ge=0, le=1e4)
    top_k: int = option(0, "sample among the k likeliest tokens; 0: off", ge=0)
    top_p: float = option(1.0, "sample within this much probability; 0 or 1: off", ge=0, le=1)
    min_p: float = option(
        0.0, "leave out tokens less likely than this share of the likeliest; 0: off", ge=0, le=1
    )
    seed: int | None = option(
        None, "one seed gives one text (default: a fresh one)", ge=0, lt=2**64
    )
    num_samples: int = option(1, "texts for each prompt", ge=1, le=MOST_SAMPLES)
    repetition_penalty: float = option(
        1.0, "above 1 discourages tokens already used", ge=0.01, le=100
    )
    presence_penalty: float = option(
        0.0, "taken from the logit of each token that has been written", ge=-2, le=2
    )
    frequency_penalty: float = option(
        0.0, "taken from a token's logit for each time that it has been written", ge=-2, le=2
    )
    logit_bias: Biases = option(
        (), "added to the logits of token ids, from -100 to 100, as 5:-100,17:2; may be repeated"
    )
    no_repeat_ngram_size: int = option(0, "never repeat this many tokens; 0: off", ge=0, le=256)
    bad_words_ids: TokenRuns = option(
        (), "token ids never to write in a row, as 5,17; may be repeated", max_length=MOST_BAD_WORDS
    )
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
        """Every name that `from_flat` takes."""
        return [*cls.model_fields, *Form.model_fields]

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> Self:
        """As flags, rows and requests give them: the form's options may stand among the others."""
        form = {name: value for name, value in values.items() if name in Form.model_fields}
        others = {name: value for name, value in values.items() if name not in form}
        nested = others.get("form")
        if isinstance(nested, Form):
            nested = nested.given()
        if isinstance(nested, dict):
            form = nested | form
        if form:
            others["form"] = Form(**form)
        return cls(**others)

    @property
    def search(self) -> Search:
        if self.num_beams > 1:
            return "beam"
        return "contrastive" if self.penalty_alpha else "sampling"

    @property
    def asks_for_chat(self) -> bool:
        """Whether a prompt is to be a user's message, by its format or by an option of chat."""
        return self.prompt_format == "chat" or self.system is not None or bool(self.thinking)

    @property
    def has_length_limit(self) -> bool:
        """Whether `max_new_tokens` or `max_length` was given."""
        return not self.model_fields_set.isdisjoint(_LENGTH_LIMITS)

    def over(self, defaults: dict[str, Any]) -> Self:
        """Fill in what was not given, leaving out the defaults that the given options overrule."""
        given = self.given()
        overruled = self._overruled(defaults)
        inherited = {name: value for name, value in defaults.items() if name not in overruled}
        merged = inherited | given
        if self.form and inherited.get("form"):
            merged["form"] = inherited["form"].replace(**self.form.given())
        if "min_new_tokens" not in given:
            longest = merged.get("max_new_tokens", -1)
            if 0 <= longest < merged.get("min_new_tokens", 0):
                merged["min_new_tokens"] = longest
        return type(self)(**merged)

    def settle(self, defaults: dict[str, Any]) -> Self:
        """As `over` the model's defaults. No layer is left then to supply what an option needs."""
        if "max_new_tokens" in defaults:  # which wins in a generation config, as in transformers
            defaults = defaults | {"max_length": None}
        params = self.over(defaults)
        params._refuse_unmet_needs()
        return params

    def check_token_ids(self, vocab_size: int) -> None:
        highest_ids = {
            "bad_words_ids": max(map(max, self.bad_words_ids), default=0),
            "logit_bias": max(dict(self.logit_bias), default=0),
        }
        for name, highest in highest_ids.items():
            if highest >= vocab_size:
                raise InputError(f"{name}: {highest} is outside the vocabulary of {vocab_size}")

    def _overruled(self, defaults: dict[str, Any]) -> set[str]:
        """The defaults that belong to another search, another length or another prompt format."""
        if self.model_fields_set & _CHOOSES_SEARCH:
            search = self.search
        else:
            choice = {name: defaults.get(name) for name in ("num_beams", "penalty_alpha")}
            search = SamplingParams().replace(**choice).search
        names = set(_UNUSED_BY[search])
        if self.has_length_limit:
            names |= _LENGTH_LIMITS
        if self.asks_for_chat:
            names.add("prompt_format")
        elif self.prompt_format:
            names |= _CHAT_OPTIONS
        return names

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.search != "sampling":
            for name in sorted(self.model_fields_set & _UNUSED_BY[self.search]):
                if getattr(self, name) not in _NEUTRAL_VALUES[name]:
                    raise ValueError(f"{name} cannot be combined with {self.search} search")
        if self.search == "beam" and self.num_samples > self.num_beams:
            raise ValueError(f"num_samples {self.num_samples} exceeds num_beams {self.num_beams}")
        if self.search == "beam" and self.max_new_tokens < 0 and not self.max_length:
            raise ValueError("beam search writes nothing until it ends: set max_new_tokens")
        if self.search == "contrastive" and self.num_samples > 1:
            raise ValueError("contrastive search has one answer: num_samples must be 1")
        has_maximum = "max_new_tokens" in self.model_fields_set and self.max_new_tokens >= 0
        if has_maximum and self.min_new_tokens > self.max_new_tokens:
            raise ValueError(
                f"min_new_tokens {self.min_new_tokens} exceeds max_new_tokens {self.max_new_tokens}"
            )
        if self.asks_for_chat and self.prompt_format not in (None, "chat"):
            name = "thinking" if self.system is None else "system"
            raise ValueError(f"{name} needs prompt_format chat, not {self.prompt_format}")
        return self

    def _refuse_unmet_needs(self) -> None:
        if self.search == "contrastive" and not 2 <= self.top_k <= MOST_BEAMS:
            raise InputError(
                f"contrastive search (penalty_alpha) needs a top_k of 2 to {MOST_BEAMS}"
            )
        if self.form and self.form.given().get("line_candidates", 1) > 1:
            if not self.form.has_lines:
                raise InputError("line_candidates needs a form with lines, such as line_lengths")
            if self.search != "sampling" or not self.temperature:
                raise InputError("line_candidates needs sampling, not a search or temperature 0")
        if self.top_logprobs and not self.logprobs:
            raise InputError("top_logprobs needs logprobs")
        if self.search != "beam" and self.length_penalty != 1:
            raise InputError("length_penalty needs beam search: set num_beams")
        if self.search != "contrastive" and self.low_memory:
            raise InputError("low_memory needs contrastive search: set penalty_alpha")
