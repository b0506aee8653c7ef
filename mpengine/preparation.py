"""From a caller's prompt and options to a `Task`: encoded, checked, and with its length settled."""

import logging
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mpengine.decoding.continuation import Task
from mpengine.decoding.window import Window
from mpengine.errors import InputError
from mpengine.lyrics.compiler import CompiledForm, FormCompiler
from mpengine.lyrics.conversion import output_script
from mpengine.lyrics.prompts import PromptEncoder
from mpengine.lyrics.script import Script
from mpengine.lyrics.wording import request_in_chinese
from mpengine.options import Form, SamplingParams
from mpengine.text.chat import ChatTemplate, Message
from mpengine.text.conversation import Messages, encode_conversation, read_messages
from mpengine.text.prompt import Prompt, Text, has_line_marks
from mpengine.text.tokenizer import Tokenizer

if TYPE_CHECKING:  # the checkpoint package imports torch
    from mpengine.checkpoint.layout import DataLayout

# A reply normally ends by itself. These bound one that does not, when no length was given.
REPLY_TOKENS = 2048
THINKING_REPLY_TOKENS = 8192

_REPLY_SHARE = 0.25  # of the window: what old turns must leave free for the reply
_MOST_PINNED_SHARE = 0.75  # of the window: the rest must be free to slide

_log = logging.getLogger(__name__)


class TaskBuilder:
    """For one model. Any number of threads may use it."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        vocab_size: int,
        window: int,
        defaults: dict[str, Any],
        layout: "DataLayout | None" = None,
    ) -> None:
        self._tokenizer = tokenizer
        self._vocab_size = vocab_size
        self._window = window
        self._most_pinned = int(window * _MOST_PINNED_SHARE)
        self._defaults = defaults
        self._has_layout = layout is not None
        self._prompts = PromptEncoder(tokenizer, vocab_size, layout)
        self._forms = FormCompiler(tokenizer, vocab_size, self._has_layout)

    @cached_property
    def is_instruction_tuned(self) -> bool:
        if self._tokenizer.settings.chat_template is None:
            return False
        try:
            return self._chat_template.is_instruction_tuned
        except InputError as error:  # the model can still continue a text
            _log.warning("%s", error)
            return False

    @cached_property
    def _chat_template(self) -> ChatTemplate:
        return ChatTemplate(self._tokenizer)

    def settle(self, given: SamplingParams) -> SamplingParams:
        """The options over the model's defaults, checked against the model."""
        params = given.settle(self._defaults)
        if params.keep > self._most_pinned:
            raise InputError(
                f"keep is {params.keep}, but a window of {self._window} "
                f"can keep {self._most_pinned}"
            )
        params.check_token_ids(self._vocab_size)
        if params.asks_for_chat:
            _ = self._chat_template  # refuses a model that has none
        return params

    def for_prompt(self, text: Text, given: SamplingParams) -> Task:
        if given.asks_for_chat or self._is_form_request(text, given):
            if not isinstance(text, str):
                raise InputError(f"the chat format needs a prompt of text, not {text!r:.60}")
            return self.for_chat([{"role": "user", "content": text}], given)

        params = self.settle(given)
        prompt = self._prompts.encode(text, params.prompt_format, params.form)
        script = output_script(params.form, text, prompt.has_stand_ins)
        task = self._task(prompt, self._tokenizer, params, given, params.max_new_tokens, script)
        if len(prompt.ids) > self._window:
            newest = len(task.window.cut(prompt.ids)) - task.window.pinned
            _log.warning(
                "the prompt has %d tokens, more than the window of %d: the model sees its last %d",
                len(prompt.ids), self._window, newest,
            )  # fmt: skip
        return task

    def for_chat(self, messages: Messages, given: SamplingParams) -> Task:
        params = self.settle(given.replace(prompt_format="chat"))
        template = self._chat_template
        conversation = read_messages(messages, params.system)
        thinking = params.thinking
        script = output_script(params.form, conversation[-1].content)
        if params.form and params.form.asks_for_song:
            conversation = _asking_for(params.form, conversation)
            thinking = False  # the form's masks apply from the reply's first token

        reply_room = int(self._window * _REPLY_SHARE)
        wanted_room = reply_room
        if "max_new_tokens" in params.model_fields_set and params.max_new_tokens >= 0:
            wanted_room = min(reply_room, params.max_new_tokens)
        prompt = encode_conversation(template, conversation, thinking, self._window, wanted_room)

        tokenizer = self._tokenizer
        if template.end_of_turn_id is not None:  # a base model's config does not list it
            tokenizer = tokenizer.also_ending_at(template.end_of_turn_id)
        usual_length = THINKING_REPLY_TOKENS if prompt.thinking_tags else REPLY_TOKENS
        room = max(self._window - len(prompt.ids), reply_room)
        return self._task(prompt, tokenizer, params, given, min(usual_length, room), script)

    def _is_form_request(self, text: Text, given: SamplingParams) -> bool:
        """An instruction-tuned model is asked for a song, unless the prompt has a format.

        One that `train` went on with knows its layout better.
        """
        has_format = given.prompt_format or not isinstance(text, str) or has_line_marks(text)
        asks_for_song = given.form is not None and given.form.asks_for_song
        return asks_for_song and not (has_format or self._has_layout) and self.is_instruction_tuned

    def _task(
        self,
        prompt: Prompt,
        tokenizer: Tokenizer,
        params: SamplingParams,
        given: SamplingParams,
        usual_length: int,
        script: Script | None,
    ) -> Task:
        """The length is the first there is of: the caller's, the form's, the model's, the usual."""
        _refuse_short_max_length(given, len(prompt.ids))
        length = _length_limit(params, len(prompt.ids))
        if length is None:
            length = max(usual_length, params.min_new_tokens)

        form = CompiledForm(None)
        if params.form or script:
            repeats = length < 0 or params.ignore_eos
            form = self._forms.compile(params.form or Form(), prompt, repeats, script)
            if form.most_tokens and not (given.has_length_limit or repeats):
                length = form.most_tokens

        least = params.min_new_tokens if length < 0 else min(params.min_new_tokens, length)
        params = params.replace(max_new_tokens=length, min_new_tokens=least, max_length=None)
        pinned = max(params.keep, min(prompt.pinned, self._most_pinned))
        window = Window(self._window, pinned, tokenizer.ends_line)
        return Task(prompt, params, tokenizer, window, form.start, form.preview_tokens)


def _asking_for(form: Form, conversation: list[Message]) -> list[Message]:
    """The conversation with its last message turned into a request for the form."""
    *earlier, last = conversation
    if last.role != "user":
        return [*conversation, Message("user", request_in_chinese(form, ""))]
    return [*earlier, Message("user", request_in_chinese(form, last.content))]


def _length_limit(params: SamplingParams, prompt_tokens: int) -> int | None:
    """The new tokens that the options allow: -1 for any number, and None if they do not say."""
    limit = params.given().get("max_new_tokens")
    # A model's own max_length is passed over once a prompt has outgrown it.
    if params.max_length is None or params.max_length <= prompt_tokens:
        return limit
    room = params.max_length - prompt_tokens
    return room if limit is None or limit < 0 else min(limit, room)


def _refuse_short_max_length(given: SamplingParams, prompt_tokens: int) -> None:
    if given.max_length is None or given.max_length >= prompt_tokens + max(given.min_new_tokens, 1):
        return
    wish = f", with min_new_tokens {given.min_new_tokens}" if given.min_new_tokens else ""
    raise InputError(
        f"max_length is {given.max_length}, and the prompt has {prompt_tokens} tokens{wish}"
    )
