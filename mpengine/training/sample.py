"""A few lines from the model as it stands, for the user to watch it learn."""

import torch

from mpengine.text.tokenizer import Tokenizer
from mpengine.training.parallel_model import ParallelModel

_TOKENS = 40  # few, since training keeps no KV cache and each token takes a whole pass
_TOP_K = 40
_TEMPERATURE = 0.8


def write_sample(model: ParallelModel, tokenizer: Tokenizer, seed: int) -> str:
    """On one line."""
    config = model.setup.config
    generator = torch.Generator().manual_seed(seed)
    forbidden = tokenizer.forbidden_ids(config.vocab_size)
    ids = list(tokenizer.start_ids or [min(tokenizer.end_ids)])
    while len(ids) < min(_TOKENS, config.max_positions):
        logits = model.next_logits(ids)
        logits[forbidden] = -torch.inf
        best, best_ids = logits.topk(min(_TOP_K, len(logits)))
        choice = torch.multinomial((best / _TEMPERATURE).softmax(0), 1, generator=generator)
        ids.append(int(best_ids[choice]))
        if ids[-1] in tokenizer.end_ids:
            break
    lines = tokenizer.decode(ids).splitlines()
    return " / ".join("".join(filter(str.isprintable, line)) for line in lines if line)
