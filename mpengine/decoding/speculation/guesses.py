"""The draft model's guess at a token, and how often a guess of that margin is right."""

import math
from bisect import bisect
from typing import NamedTuple

from mpengine.kernels.noise import gumbel
from mpengine.model.plan import Candidates, Query

# Margins are in logits, which the draft model gets wrong by a few tenths. The rates start from
# these, one for each range of margins, and are moving averages.
_MARGINS = (0.15, 0.35, 0.6, 1.0, 1.6)
_FIRST_TOKEN_RATES = (0.5, 0.65, 0.8, 0.9, 0.95, 0.98)
_FIRST_RUNNER_UP_RATES = (0.35, 0.25, 0.15, 0.07, 0.03, 0.01)
_WEIGHT = 0.03


class Guess(NamedTuple):
    token: int
    runner_up: int | None = None
    margin: float = math.inf  # by which the token won, once both had their noise


def guessing(query: Query) -> Query:
    """It draws with the same noise as the real model will, and so mostly the same token."""
    top_k = query.top_k if query.temperature else 2
    return query._replace(top_k=top_k, runner_up=True, logprobs=False, alternatives=0)


def read_guess(query: Query, answer: Candidates) -> Guess | None:
    if len(answer.ids) < 2:
        return Guess(answer.ids[0]) if answer.ids else None
    first, second = answer.ids
    lead = answer.scores[0] - answer.scores[1]
    if query.temperature:
        first_noise, second_noise = gumbel(query.noise_key, answer.ids).tolist()
        lead += query.temperature * (first_noise - second_noise)
    return Guess(first, second, lead) if lead >= 0 else Guess(second, first, -lead)


class GuessRates:
    def __init__(self) -> None:
        self._token_rates = list(_FIRST_TOKEN_RATES)
        self._runner_up_rates = list(_FIRST_RUNNER_UP_RATES)

    def chances(self, guess: Guess) -> tuple[float, float]:
        """That the real model draws its token, and that it draws its runner-up."""
        index = bisect(_MARGINS, guess.margin)
        return self._token_rates[index], self._runner_up_rates[index]

    def report(self, guess: Guess, drawn: list[int]) -> None:
        index = bisect(_MARGINS, guess.margin)
        pairs = (self._token_rates, guess.token), (self._runner_up_rates, guess.runner_up)
        for rates, token in pairs:
            rates[index] += _WEIGHT * ((drawn == [token]) - rates[index])
