"""The limit on what one call may cost, in time and in the size of its answer."""

from mpengine.decoding.request import Request
from mpengine.decoding.sampling import candidates_per_line
from mpengine.errors import InputError
from mpengine.options import SamplingParams

# Tokens that may be computed for each token of the limit. A form draws this many candidates by
# default, so a call with default options meets the limit on new tokens first.
_COMPUTED_PER_TOKEN = 8
# Entries that an answer may hold for each token of the limit. An entry is a token, one of its
# alternatives or some echoed characters, and takes up to about a hundred bytes of JSON.
_ENTRIES_PER_TOKEN = 4
_CHARACTERS_PER_ENTRY = 16  # as an escape, a character takes six bytes


class Budget:
    """Adds up the worst case of a call's prompts, and refuses the call once that is too much."""

    def __init__(self, most_tokens: int) -> None:
        self._most_tokens = most_tokens
        self._new_tokens = 0
        self._computed_tokens = 0
        self.entries = 0

    def charge(self, request: Request, echoed_characters: int) -> None:
        """Count one prompt, by the engine's own options for it, since a form may set the length."""
        params = request.params
        scored_tokens = request.prompt_tokens if request.prompt_scores else 0
        length = max(params.max_new_tokens, 1)  # an empty choice still has its fields
        new_tokens = length * params.num_samples
        self._new_tokens += new_tokens
        self._computed_tokens += length * _sequences(params)
        entries = (length + scored_tokens) * (1 + params.top_logprobs)
        entries += echoed_characters // _CHARACTERS_PER_ENTRY
        self.entries += entries * params.num_samples

        if params.max_new_tokens < 0 or self._new_tokens > self._most_tokens:
            raise InputError(f"a request may ask for {self._most_tokens} new tokens in all")
        most_computed = self._most_tokens * _COMPUTED_PER_TOKEN
        if self._computed_tokens > most_computed:
            raise InputError(
                f"a request may compute {most_computed} tokens, counting every beam and candidate: "
                "ask for fewer of those, or lower max_tokens"
            )
        most_entries = self._most_tokens * _ENTRIES_PER_TOKEN
        if self.entries > most_entries:
            raise InputError(
                f"an answer may hold {most_entries} tokens and logprobs, counting what it echoes: "
                "ask for fewer logprobs, no echo, or a lower n or max_tokens"
            )


def _sequences(params: SamplingParams) -> int:
    """How many sequences the engine extends for one prompt, kept or not."""
    if params.search == "beam":
        return params.num_beams
    if params.search == "contrastive":
        return params.top_k
    return params.num_samples * candidates_per_line(params)
