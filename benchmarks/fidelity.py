"""How far an engine's next-token distributions are from those of fp32."""

from collections.abc import Iterable

import numpy as np

# The most KL divergence, and the least share of positions with the same top token.
BOUNDS = {"fp16": (0.0003, 0.985), "int8": (0.005, 0.94), "int4": (0.12, 0.75)}


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float32) - logits.max(1, keepdims=True)
    totals = np.exp(shifted).sum(1, keepdims=True, dtype=np.float64)
    return shifted - np.log(totals).astype(np.float32)


def compare(
    texts: list[list[int]], logits: Iterable[np.ndarray], exact_logprobs: Iterable[np.ndarray]
) -> dict[str, float]:
    figures = []
    for ids, ours, exact in zip(texts, map(log_softmax, logits), exact_logprobs, strict=True):
        divergence = (np.exp(exact) * (exact - ours)).sum(1, dtype=np.float64).mean()
        agreement = (exact.argmax(1) == ours.argmax(1)).mean()
        figures.append((divergence, agreement, -ours[range(len(ids) - 1), ids[1:]].mean()))
    kl, same_top, loss = np.mean(figures, 0).tolist()
    return {"kl": kl, "same_top": same_top, "perplexity": float(np.exp(loss))}
