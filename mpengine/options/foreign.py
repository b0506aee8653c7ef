"""The options of transformers, OpenAI and vLLM, as batch rows and requests may bring them."""

from typing import Any

# What they call our options.
SYNONYMS = {
    "n": "num_samples",
    "num_return_sequences": "num_samples",
    "max_tokens": "max_new_tokens",
    "max_completion_tokens": "max_new_tokens",
    "max_output_tokens": "max_new_tokens",
    "min_tokens": "min_new_tokens",
    "stop_strings": "stop",
    "stop_sequences": "stop",
    "enable_thinking": "thinking",
}

# Their options that we lack, each with the values that ask for nothing.
UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "best_of": (1,),
    "response_format": ({"type": "text"},),
    "stop_token_ids": ([],),
    "use_beam_search": (False,),
    "min_length": (0,),
    "max_time": (),
    "early_stopping": (False,),
    "typical_p": (1,),
    "epsilon_cutoff": (0,),
    "eta_cutoff": (0,),
    "num_beam_groups": (1,),
    "diversity_penalty": (0,),
    "encoder_repetition_penalty": (1,),
    "exponential_decay_length_penalty": (),
    "guidance_scale": (1,),
    "force_words_ids": ([],),
    "sequence_bias": ([], {}),
    "begin_suppress_tokens": ([],),
    "forced_bos_token_id": (),
    "forced_eos_token_id": (),
}

# How alike difflib must find a misspelling: this takes in "temprature", and leaves out "format".
MISSPELLING_SIMILARITY = 0.82
