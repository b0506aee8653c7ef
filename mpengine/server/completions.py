"""`POST /v1/completions`: prompts as text or token ids, and their continuations."""

from typing import Any

from mpengine.decoding.request import Chunk, Request
from mpengine.errors import InputError
from mpengine.options import Form, Options, SamplingParams, option
from mpengine.server.bodies import Fields
from mpengine.server.fields import refuse_unless, take_fields
from mpengine.server.files import PLAIN_TEXT
from mpengine.server.logprobs import ScoredToken, prompt_offsets, scored_tokens
from mpengine.server.protocol import Call, ServedModel
from mpengine.text.prompt import Text


class _CompletionFields(Options):
    echo: bool = option(False, "start each choice with its prompt")
    best_of: int | None = option(None, "supported only if it equals n")


class CompletionCall(Call):
    id_prefix = "cmpl"
    answer_object = "text_completion"
    event_object = "text_completion"

    def __init__(self, model: ServedModel, fields: Fields) -> None:
        own = _CompletionFields(**take_fields(fields, _CompletionFields))
        refuse_unless(fields, "add_special_tokens", (True,))
        has_form = "form" in fields or not fields.keys().isdisjoint(Form.model_fields)
        self._prompts = _parse_prompts(fields.pop("prompt", "" if has_form else None))
        # Here `logprobs` is the count of alternatives, and our own option of that name a switch.
        if not isinstance(fields.get("logprobs", False), bool):
            fields["top_logprobs"] = fields["logprobs"]
            fields["logprobs"] = True
        super().__init__(model, fields, len(self._prompts))
        if own.best_of not in (None, self.params.num_samples):
            raise InputError("best_of is not supported, unless it equals n")
        if own.echo and self.format != PLAIN_TEXT:
            raise InputError("format cannot be combined with echo")
        self._echo = own.echo
        self._tokenizer = model.engine.tokenizer
        self._started_choices: set[int] = set()
        # These are worked out once for a prompt, however many choices it has.
        self._prompt_texts: dict[int, str] = {}
        self._prompt_logprobs: dict[int, Fields] = {}

    def _with_defaults(self, given: SamplingParams) -> SamplingParams:
        """The server's `--system` and `--thinking` are for chats, and leave a raw prompt raw."""
        params = super()._with_defaults(given)
        is_chat = given.asks_for_chat or params.prompt_format == "chat"
        is_form_request = params.form is not None and params.form.asks_for_song
        has_chat_options = params.system is not None or params.thinking is not None
        if is_chat or is_form_request or not has_chat_options:
            return params
        return params.replace(system=None, thinking=None)

    async def submit(self, prompt: int) -> Request:
        score_prompt = self._echo and self.params.logprobs
        engine = self.model.engine
        return await engine.asubmit(self._prompts[prompt], self.params, self.stream, score_prompt)

    def echoed_characters(self, prompt: int) -> int:
        return len(self._prompt_text(prompt)) if self._echo else 0

    def choice_fields(self, index: int, request: Request, chunks: list[Chunk]) -> Fields:
        prompt = index // self.params.num_samples
        echoes = self._echo and index not in self._started_choices
        self._started_choices.add(index)
        text = "".join(chunk.text for chunk in chunks)
        if echoes:
            text = self._prompt_text(prompt) + text

        logprobs = None
        if self.params.logprobs:
            tokens = scored_tokens(chunks)
            # As at OpenAI, offsets count from the start of the prompt, echoed or not.
            prompt_length = len(self._prompt_text(prompt))
            offsets = [prompt_length + token.text_offset for token in tokens]
            logprobs = self._columns(tokens) | {"text_offset": offsets}
            if echoes:
                logprobs = _joined(self._logprobs_of_prompt(prompt, request), logprobs)

        fields: Fields = {"text": text, "logprobs": logprobs}
        if reasoning := "".join(chunk.reasoning for chunk in chunks):
            fields["reasoning"] = reasoning
        return fields

    def _prompt_text(self, prompt: int) -> str:
        given = self._prompts[prompt]
        if isinstance(given, str):
            return given
        if prompt not in self._prompt_texts:
            self._prompt_texts[prompt] = self._tokenizer.decode(given)
        return self._prompt_texts[prompt]

    def _logprobs_of_prompt(self, prompt: int, request: Request) -> Fields:
        if prompt not in self._prompt_logprobs:
            assert request.prompt_scores
            ids = request.prompt_ids
            first = {  # nothing predicts it
                "tokens": [self._tokenizer.label(ids[0])],
                "token_logprobs": [None],
                "top_logprobs": [None],
            }
            others = self._columns(scored_tokens(list(request.prompt_scores)))
            offsets = prompt_offsets(self._tokenizer, ids, self._prompt_text(prompt))
            self._prompt_logprobs[prompt] = _joined(first, others) | {"text_offset": offsets}
        return self._prompt_logprobs[prompt]

    def _columns(self, tokens: list[ScoredToken]) -> Fields:
        label = self._tokenizer.label
        top_logprobs = []
        for token in tokens:
            # Two tokens may have one label. The likelier, or the chosen one, is written last.
            scores = [*reversed(token.alternatives), (token.id, token.logprob)]
            top_logprobs.append({label(id): logprob for id, logprob in scores})
        return {
            "tokens": [label(token.id) for token in tokens],
            "token_logprobs": [token.logprob for token in tokens],
            "top_logprobs": top_logprobs,
        }


def _joined(earlier: Fields, later: Fields) -> Fields:
    return {name: column + later[name] for name, column in earlier.items()}


def _parse_prompts(prompt: Any) -> list[Text]:
    if not isinstance(prompt, str | list):
        raise InputError("prompt must be a string, a list of token ids, or a list of either")
    is_list = isinstance(prompt, list) and len(prompt) > 0
    if is_list and all(isinstance(each, str | list) for each in prompt):
        return list(prompt)
    return [prompt]
