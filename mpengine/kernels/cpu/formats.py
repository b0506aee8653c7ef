"""How weights are stored: in panels of PANEL output columns, each one stream of k-steps.

A k-step is one or a few inputs of the product. Within the kernels, "step" always means that.

| Format      | One step holds, for each column of the panel                                      |
|-------------|-----------------------------------------------------------------------------------|
| FP32        | a weight                                                                          |
| FP16        | a weight                                                                          |
| BF16        | two weights                                                                       |
| INT16       | a group: a byte's scale, then 64 words of two signed shorts, of 13 bits each      |
| INT8        | a group: a byte's scale, then 32 words of four bytes, each a weight + 128         |
| PAIRED_INT8 | the same, within the bounds below                                                 |
| INT4        | a group: a byte's scale, then 4 words of four low and four high nibbles, each + 8 |

A row of activations has the same steps, in 4-byte words: a float, two bf16, or for a group its
signed codes and then the integer that cancels the weights' zero point.

In the integer formats each column has a scale besides, and each row ends with its own. Both sides
are first rotated by a Hadamard matrix, HADAMARD_BLOCK inputs at a time. That leaves their product
as it was, and spreads out the outliers that would otherwise set the scales.

INT16 and PAIRED_INT8 are for AVX2. It multiplies shorts at twice the rate of floats. It multiplies
bytes faster still, but gives each pair's sum in a short, and widening that costs as much again.
So PAIRED_INT8 adds up a run of RUN_WORDS words in shorts: one for the first two bytes of each word,
and one for the last two. By the Cauchy-Schwarz inequality such a sum fits, since the norm of its
weights times that of its activations does. A step of activations ends with a word for each run,
which cancels the zero point in both shorts, and then with a scale of its own.

A gated matrix's panel holds GATED_COLUMNS columns of the gate, then the same of the other weight.
"""

LANES = 16  # floats in a vector
PANEL = 64
GATED_COLUMNS = PANEL // 2
TILE_ROWS = 6  # with a panel's four vectors each, their sums take 24 of AVX-512's 32 registers
HADAMARD_BLOCK = 4 * LANES
OUTLIER_CHANNELS = 15  # that a screened head holds in fp16, beside one column for the mean
CACHE_LINE = 64  # bytes

RUN_WORDS = 8
RUNS = 4  # in a step of PAIRED_INT8
MOST_WEIGHT_NORM = 224  # their product is under 2¹⁵
MOST_ACTIVATION_NORM = 146
ROUNDING_NORM = 2  # the most that rounding adds to either: a half, 16 times

FP32, FP16, BF16, INT16, INT8, PAIRED_INT8, INT4 = range(7)
# By format:
STEP_DEPTH = (1, 1, 2, 128, 128, 128, 32)  # inputs in a step
STEP_BYTES = tuple(PANEL * size for size in (4, 2, 4, 1 + 256, 1 + 128, 1 + 128, 1 + 16))
STEP_WORDS = (1, 1, 1, 64, 32 + 1, 32 + RUNS + 1, 8 + 1)  # of activations
CODE_BITS = (0, 0, 0, 16, 8, 8, 4)  # that a weight takes up
# Weights go from -LEVELS to LEVELS - 1. 128 products of 13 bits by 13 fit in a word.
LEVELS = (0, 0, 0, 4096, 128, 128, 8)
LARGEST_ACTIVATION = (0, 0, 0, 4095, 127, 127, 127)
ZERO_POINT = (0, 0, 0, 0, 128, 128, 8)
IS_INTEGER = tuple(bits > 0 for bits in CODE_BITS)


def steps_for(format: int, inputs: int) -> int:
    if IS_INTEGER[format]:
        inputs = -(-inputs // HADAMARD_BLOCK) * HADAMARD_BLOCK
    return -(-inputs // STEP_DEPTH[format])
