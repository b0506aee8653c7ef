"""Where draft tokens come from and how many: whatever promises the most tokens a second."""

from typing import NamedTuple

from mpengine.decoding.speculation.costs import StepCosts
from mpengine.decoding.speculation.guesses import GuessRates
from mpengine.decoding.speculation.lookup import LONGEST_MATCH

MOST_DRAFT_TOKENS = 7  # all must be accepted for the last to count, so more would add little

# A choice that looks worse is never made, so its estimate could stay wrong for ever. Hence probes.
_DEEPER_PROBE_ROUNDS = 32  # this often, the draft model goes one token deeper than seems best
_PLAIN_PROBE_ROUNDS = 64  # this often, a plain step is timed
_LEAST_COST_OF_DEPTH = 1.02  # each draft token is taken to slow a step by this, whatever was timed
_GAIN_OF_ADAPTING = 1.1  # a chain that goes by its margins is about this much faster than planned

# Acceptance rates start from these, and are moving averages with the weights below.
_FIRST_MODEL_RATE = 0.85  # a 4-bit copy picks the real model's token about this often
_FIRST_LOOKUP_RATES = (0.0, 0.05, 0.15, 0.3, 0.4, 0.5, 0.7)  # by the length of the match
_MODEL_WEIGHT = 0.02  # the draft model is about as good on any text
_LOOKUP_WEIGHT = 0.08  # a text can start or stop repeating itself within a line

# Beams gain a level only if every beam's draft was right, so their rates are corrected by the
# levels really gained. One level says more than one token, hence the greater weights.
_MODEL_LEVEL_WEIGHT = 0.06
_HIGHEST_MODEL_RATE = 0.98
_LOOKUP_LEVEL_WEIGHT = 0.15
_LOOKUP_RECOVERY = 0.01  # for each round with no draft, so that lookups are tried again in time


class Proposal(NamedTuple):
    depth: int  # draft tokens for each sequence
    from_model: bool = False  # the draft model, or else a lookup in the text so far


NO_PROPOSAL = Proposal(0)


class _Option(NamedTuple):
    tokens_per_second: float
    proposal: Proposal
    expected_gain: float  # in accepted draft tokens


class Policy:
    """For steps of one width: that many beams, or that many samples with a chain each."""

    def __init__(self, width: int, has_draft_model: bool) -> None:
        self.width = width
        self.costs = StepCosts(width)
        self.guess_rates = GuessRates()
        self._has_draft_model = has_draft_model
        self._model_rate = _FIRST_MODEL_RATE
        self._lookup_rates = list(_FIRST_LOOKUP_RATES)
        self._lookup_yield = 1.0  # the share of what those rates promise that beams have gained
        self._chosen = _Option(0.0, NO_PROPOSAL, 0.0)

    def choose(self, match_lengths: list[int], most_depth: int) -> Proposal:
        """`match_lengths`: for each sequence, how many of its last tokens have occurred before."""
        plain_seconds = self.costs.seconds_to_verify(0)
        if plain_seconds is None or self._is_due(_PLAIN_PROBE_ROUNDS):
            self._chosen = _Option(0.0, NO_PROPOSAL, 0.0)
        else:
            most_depth = min(most_depth, MOST_DRAFT_TOKENS)
            self._chosen = self._best_option(match_lengths, most_depth, plain_seconds)
        return self._chosen.proposal

    def _is_due(self, period: int, delay: int = 0) -> bool:
        """Counted in steps, so that all the samples of one step agree."""
        return self.costs.real_steps % period == delay

    def drafts_on(self, proposal: Proposal, rows: int, all_accepted: float) -> bool:
        """For a chain that adds `rows` to the step so far, and is right with this chance."""
        if self._follows_plan() or not rows:
            return rows < proposal.depth
        return self._pays(rows, all_accepted * self._model_rate, self.costs.seconds_to_draft())

    def adds_leaf(self, rows: int, gain: float) -> bool:
        """`gain` is the chance that it is accepted."""
        return not self._follows_plan() and self._pays(rows, gain, 0.0)

    def _follows_plan(self) -> bool:
        """Several chains share each draft step, so one gains nothing by stopping early."""
        return self.width > 1 or self._is_due(_DEEPER_PROBE_ROUNDS, delay=1)

    def _pays(self, rows: int, gain: float, seconds_to_draft: float) -> bool:
        """Whether one more row gains more tokens than its time would on average."""
        if rows >= MOST_DRAFT_TOKENS:
            return False
        before = self.costs.seconds_to_verify(rows) or 0.0
        after = self.costs.seconds_to_verify(rows + 1) or 0.0
        seconds_of_row = max(after, before * _LEAST_COST_OF_DEPTH) - before if before else 0.0
        usual_rate = _GAIN_OF_ADAPTING * self._chosen.tokens_per_second
        return gain > usual_rate * (seconds_to_draft + seconds_of_row)

    def _best_option(
        self, match_lengths: list[int], most_depth: int, plain_seconds: float
    ) -> _Option:
        rates = self._rates_of_lookups(match_lengths, most_depth)
        by_lookup = self._options(rates, plain_seconds, from_model=False)
        if not self._has_draft_model:
            return max(by_lookup)
        by_model = self._options([self._model_rate] * most_depth, plain_seconds, from_model=True)
        if self._is_due(_DEEPER_PROBE_ROUNDS, delay=1):
            deeper = max(by_model).proposal.depth + 1
            return by_model[min(deeper, len(by_model) - 1)]
        return max(by_lookup + by_model)

    def _rates_of_lookups(self, match_lengths: list[int], most_depth: int) -> list[float]:
        """For each draft token, the mean over the sequences. Each accepted lengthens a match."""
        matches = [length for length in match_lengths if length]
        if not matches:
            return []
        rates = []
        for accepted in range(most_depth):
            total = 0.0
            for length in matches:
                total += self._lookup_rates[min(length + accepted, LONGEST_MATCH)]
            rates.append(total / len(match_lengths))
        return rates

    def _options(self, rates: list[float], plain_seconds: float, from_model: bool) -> list[_Option]:
        """One for each depth from 0, up to the first that has not been timed."""
        options = [_Option(1 / plain_seconds, NO_PROPOSAL, 0.0)]
        seconds_to_draft = self.costs.seconds_to_draft() if from_model else 0.0
        seconds_to_verify = plain_seconds
        all_accepted = 1.0 if from_model else self._lookup_yield  # the chance of it, so far
        gain = 0.0
        for depth, rate in enumerate(rates, start=1):
            all_accepted *= rate
            gain += all_accepted
            timed = self.costs.seconds_to_verify(depth)
            seconds_to_verify = max(seconds_to_verify * _LEAST_COST_OF_DEPTH, timed or 0.0)
            seconds = seconds_to_verify + depth * seconds_to_draft
            options.append(_Option((1 + gain) / seconds, Proposal(depth, from_model), gain))
            if timed is None:
                break
        return options

    def report_lookup(self, match_length: int, accepted: bool) -> None:
        """Whether a lookup's first token was right, be it drafted or not."""
        surprise = accepted - self._lookup_rates[match_length]
        self._lookup_rates[match_length] += _LOOKUP_WEIGHT * surprise

    def report_model(self, accepted: bool) -> None:
        self._model_rate += _MODEL_WEIGHT * (accepted - self._model_rate)

    def report_levels(self, levels: int) -> None:
        """How many levels of a beam search the latest proposal saved a step for."""
        proposal = self._chosen.proposal
        if not proposal.depth:
            self._lookup_yield += _LOOKUP_RECOVERY * (1 - self._lookup_yield)
            return
        surprise = (levels - self._chosen.expected_gain) / proposal.depth
        if proposal.from_model:
            rate = self._model_rate + _MODEL_LEVEL_WEIGHT * surprise
            self._model_rate = min(max(rate, 0.0), _HIGHEST_MODEL_RATE)
        else:
            share = self._lookup_yield + _LOOKUP_LEVEL_WEIGHT * surprise
            self._lookup_yield = min(max(share, 0.0), 1.0)
