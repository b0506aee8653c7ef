# mypy: disable-error-code="no-untyped-def"
"""`Operators.shortlist`: the edits, top-k, top-p, min-p and the draw, a program a row."""

import triton
import triton.language as tl

from mpengine.kernels import interface, noise
from mpengine.kernels.cuda.overlap import wait_for_inputs
from mpengine.kernels.cuda.selection import (
    NEGATIVE_INFINITY,
    keep_from,
    kth_best,
    logsumexp,
    lower_bound_of_top_k,
    mass_above,
    ordinal,
    strided_maxima,
)


def _word_of(field: str) -> tl.constexpr:
    """Its index in a SAMPLER_RECORD."""
    return tl.constexpr(interface.SamplerSettings._fields.index(field))


# A kernel can read only those globals that are wrapped as constants.
_RECORD_WORDS = tl.constexpr(len(interface.SamplerSettings._fields))
_MASK_ROW = _word_of("mask_row")
_REPETITION_PENALTY = _word_of("repetition_penalty")
_FIRST_ADJUSTMENT = _word_of("first_adjustment")
_ADJUSTMENT_COUNT = _word_of("adjustment_count")
_PENALIZE_LOGPROBS = _word_of("penalize_logprobs")
_TOP_K = _word_of("top_k")
_INVERSE_TEMPERATURE = _word_of("inverse_temperature")
_TOP_P = _word_of("top_p")
_MIN_P = _word_of("min_p")
_NOISE_KEY = _word_of("noise_key")
_WANTS_TOTALS = _word_of("wants_totals")

_ADJUSTED_ID = tl.constexpr(interface.ADJUSTED_ID)
_ADJUSTED_BIAS = tl.constexpr(interface.ADJUSTED_BIAS)
_ADJUSTED_PENALTY = tl.constexpr(interface.ADJUSTED_PENALTY)
_ADJUSTMENT_WIDTH = tl.constexpr(interface.ADJUSTMENT_WIDTH)

_LIST_COUNT = tl.constexpr(interface.LIST_COUNT)
_LIST_LOGIT_TOTAL = tl.constexpr(interface.LIST_LOGIT_TOTAL)
_LIST_SCORE_TOTAL = tl.constexpr(interface.LIST_SCORE_TOTAL)
_LIST_HEADER = tl.constexpr(interface.LIST_HEADER)
_LIST_ENTRY = tl.constexpr(interface.LIST_ENTRY)
_LIST_WIDTH = tl.constexpr(interface.LIST_WIDTH)

_STRIDE, _FIRST_MIX, _SECOND_MIX = map(tl.constexpr, noise.SPLITMIX_CONSTANTS)
_UNIFORM_STEP = tl.constexpr(2.0**-52)
_SERIES_LIMIT = tl.constexpr(0.02)  # below this, four terms give -log(1 - x) to fp32's precision
_LEAST_COMPLEMENT = tl.constexpr(1e-8)  # of a chance that fp32 has rounded to 1

_SMALL_BLOCK = tl.constexpr(128)  # a top-k leaves so few candidates that a whole block would idle


@triton.jit
def _load_float(word):
    return tl.load(word).to(tl.float64, bitcast=True).to(tl.float32)


@triton.jit
def _mask_holds(mask, ids, exists):
    return ((tl.load(mask + (ids >> 3), exists, 0).to(tl.int32) >> (ids & 7)) & 1) != 0


@triton.jit
def _penalise_and_mask(block, ids, exists, allowed, repeated, penalty):
    penalised = tl.where(block < 0, block * penalty, block / penalty)
    block = tl.where(_mask_holds(repeated, ids, exists), penalised, block)
    return tl.where(_mask_holds(allowed, ids, exists), block, NEGATIVE_INFINITY)


@triton.jit
def _adjust(scores, logits, shift, first_id, allowed, repeated, adjustments, record):
    """Score the few adjusted tokens again."""
    penalty = _load_float(record + _REPETITION_PENALTY)
    count = tl.load(record + _ADJUSTMENT_COUNT).to(tl.int32)
    adjustments += tl.load(record + _FIRST_ADJUSTMENT) * _ADJUSTMENT_WIDTH
    first = 0
    while first < count:
        slots = first + tl.arange(0, _SMALL_BLOCK)
        exists = slots < count
        entries = adjustments + slots * _ADJUSTMENT_WIDTH
        ids = tl.load(entries + _ADJUSTED_ID, exists, 0.0).to(tl.int32)
        block = tl.load(logits + (ids - first_id), exists, 0.0) - shift
        block += tl.load(entries + _ADJUSTED_BIAS, exists, 0.0)
        block = _penalise_and_mask(block, ids, exists, allowed, repeated, penalty)
        block -= tl.load(entries + _ADJUSTED_PENALTY, exists, 0.0)
        tl.store(scores + (ids - first_id), block, exists)
        first += _SMALL_BLOCK


@triton.jit
def _gumbel_noise(key, ids):
    """That of `noise.draw`, from the same bits."""
    bits = key + (ids.to(tl.uint64) + 1) * tl.full((), _STRIDE, tl.uint64)
    bits = (bits ^ (bits >> 30)) * tl.full((), _FIRST_MIX, tl.uint64)
    bits = (bits ^ (bits >> 27)) * tl.full((), _SECOND_MIX, tl.uint64)
    bits ^= bits >> 31
    chance = ((bits >> 12).to(tl.float32) + 0.5) * _UNIFORM_STEP
    # -log(1 - chance). The winners have the smallest chances, whose digits 1 - chance would lose.
    by_series = chance * (1 + chance * (1 / 2 + chance * (1 / 3 + chance * (1 / 4))))
    by_log = -tl.log(tl.maximum(1 - chance, _LEAST_COMPLEMENT))
    return -tl.log(tl.where(chance < _SERIES_LIMIT, by_series, by_log))


@triton.jit
def _draw(scores, columns, count, first_id, best, record, BLOCK: tl.constexpr):
    """The slot of the candidate that wins a Gumbel-max draw.

    Finding the nucleus would take a sort. Instead the winner is tested: if it lies outside, then so
    does every score below it, and the draw is made again, with the same noise, among those above.
    """
    inverse_temperature = _load_float(record + _INVERSE_TEMPERATURE)
    top_p = _load_float(record + _TOP_P)
    min_p = _load_float(record + _MIN_P)
    key = tl.load(record + _NOISE_KEY).to(tl.uint64)
    floor = tl.full((), NEGATIVE_INFINITY, tl.float32)
    nucleus_mass = top_p * mass_above(scores, count, floor, best, inverse_temperature, BLOCK)
    winner = 0
    is_rejected = 1
    while is_rejected == 1:
        highest = tl.full((), NEGATIVE_INFINITY, tl.float32)
        first = 0
        while first < count:
            slots = first + tl.arange(0, BLOCK)
            block = tl.load(scores + slots, slots < count, NEGATIVE_INFINITY)
            ids = first_id + tl.load(columns + slots, slots < count, 0)
            scaled = (block - best) * inverse_temperature
            takes_part = (block > floor) & (tl.exp(scaled) >= min_p)
            noisy = tl.where(takes_part, scaled + _gumbel_noise(key, ids), NEGATIVE_INFINITY)
            winner = tl.where(tl.max(noisy) > highest, first + tl.argmax(noisy, 0), winner)
            highest = tl.maximum(highest, tl.max(noisy))
            first += BLOCK
        floor = tl.load(scores + winner)
        is_rejected = 0
        if (top_p < 1) & (floor < best):
            mass = mass_above(scores, count, floor, best, inverse_temperature, BLOCK)
            is_rejected = (mass >= nucleus_mass).to(tl.int32)
    return winner


@triton.jit
def _write_list(
    scores, columns, count, logits, out, first_id, best, top_k, record, BLOCK: tl.constexpr
):
    """Cut the `count` candidates to the top k, perhaps draw one, and list what is left."""
    if (top_k > 0) & (top_k < count):
        kth, above = kth_best(scores, count, top_k, BLOCK)
        count = keep_from(scores, columns, count, kth, top_k - above, False, BLOCK)
    if (_load_float(record + _INVERSE_TEMPERATURE) > 0) & (count > 0):
        winner = _draw(scores, columns, count, first_id, best, record, BLOCK)
        scores += winner
        columns += winner
        count = tl.full((), 1, tl.int32)

    slots = tl.arange(0, BLOCK)
    is_listed = slots < count
    listed_columns = tl.load(columns + slots, is_listed, 0)
    entries = out + _LIST_HEADER + slots * _LIST_ENTRY
    tl.store(entries, first_id + listed_columns, is_listed)
    tl.store(entries + 1, tl.load(scores + slots, is_listed), is_listed)
    tl.store(entries + 2, tl.load(logits + listed_columns, is_listed), is_listed)
    is_finite = tl.abs(tl.load(logits)) < float("inf")
    tl.store(out + _LIST_COUNT, tl.where(is_finite, count, -1))


@triton.jit(do_not_specialize=["first_id"])
def shortlist(
    logits, records, allowed, repeated, adjustments, lists, scores, columns, first_id,
    SIZE: tl.constexpr, MASK_BYTES: tl.constexpr, BLOCK: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    """`scores` and `columns` are scratch of the logits' shape, for the candidates."""
    wait_for_inputs(OVERLAP)
    row = tl.program_id(0).to(tl.int64)
    logits += row * SIZE
    scores += row * SIZE
    columns += row * SIZE
    out = lists + row * _LIST_WIDTH
    record = records + row * _RECORD_WORDS
    mask_start = tl.load(record + _MASK_ROW) * MASK_BYTES
    allowed += mask_start
    repeated += mask_start
    top_k = tl.minimum(tl.load(record + _TOP_K), SIZE).to(tl.int32)
    penalty = _load_float(record + _REPETITION_PENALTY)
    penalize_logprobs = tl.load(record + _PENALIZE_LOGPROBS) != 0
    wants_totals = tl.load(record + _WANTS_TOTALS) != 0

    logit_total = tl.zeros((), tl.float32)
    if wants_totals | penalize_logprobs:
        logit_total = logsumexp(logits, SIZE, BLOCK)
    shift = tl.where(penalize_logprobs, logit_total, 0.0)
    maxima = tl.full((BLOCK,), NEGATIVE_INFINITY, tl.float32)  # each of every BLOCK-th score
    for first in range(0, SIZE, BLOCK):
        slots = first + tl.arange(0, BLOCK)
        exists = slots < SIZE
        block = tl.load(logits + slots, exists, 0.0) - shift
        block = _penalise_and_mask(block, first_id + slots, exists, allowed, repeated, penalty)
        tl.store(scores + slots, block, exists)
        maxima = tl.maximum(maxima, block)
    tl.debug_barrier()
    if tl.load(record + _ADJUSTMENT_COUNT) > 0:
        _adjust(scores, logits, shift, first_id, allowed, repeated, adjustments, record)
        tl.debug_barrier()
        maxima = strided_maxima(scores, SIZE, BLOCK)
    score_total = tl.zeros((), tl.float32)
    if wants_totals:
        score_total = logsumexp(scores, SIZE, BLOCK)
    tl.store(out + _LIST_LOGIT_TOTAL, tl.where(wants_totals, logit_total, 0.0))
    tl.store(out + _LIST_SCORE_TOTAL, score_total)

    best = tl.max(maxima)
    bound = ordinal(lower_bound_of_top_k(maxima, best, top_k))
    count = keep_from(scores, columns, SIZE, bound, None, True, BLOCK)
    if count <= _SMALL_BLOCK:
        _write_list(
            scores, columns, count, logits, out, first_id, best, top_k, record, _SMALL_BLOCK
        )
    else:
        _write_list(scores, columns, count, logits, out, first_id, best, top_k, record, BLOCK)
