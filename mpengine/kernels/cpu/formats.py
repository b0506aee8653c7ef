"""How weights are stored: in panels of PANEL output columns, each one stream of steps along k.

| Format | One step holds, for each column of the panel                                       |
|--------|------------------------------------------------------------------------------------|
| FP32   | a weight                                                                           |
| FP16   | a weight                                                                           |
| BF16   | two weights                                                                        |
| INT8   | a group: a byte's scale, then 32 words of four bytes, each a weight + 128          |
| INT4   | a group: a byte's scale, then 4 words of four low and four high nibbles, each + 8  |

A row of activations has the same steps, in 4-byte words: a float, two bf16, or for a group its
signed bytes and then the integer that cancels the weights' offset.

In the integer formats each column has a scale besides, and each row ends with its own. Both sides
are first turned by a Hadamard matrix, TURN inputs at a time. That leaves their product as it was,
and spreads out the outliers that would otherwise set the scales.
"""

LANES = 16  # floats in a vector
PANEL = 64
TILE_ROWS = 6
TURN = 4 * LANES
KEPT_CHANNELS = 15  # that a screened head holds in fp16, beside one column for the mean

FP32, FP16, BF16, INT8, INT4 = range(5)
# By format:
DEPTH = (1, 1, 2, 128, 32)  # of a step, along k
STEP_BYTES = tuple(PANEL * size for size in (4, 2, 4, 1 + 128, 1 + 16))
STEP_WORDS = (1, 1, 1, 32 + 1, 8 + 1)  # of activations
OFFSET = (0, 0, 0, 128, 8)


def steps_for(format: int, inputs: int) -> int:
    turned = -(-inputs // TURN) * TURN if OFFSET[format] else inputs
    return -(-turned // DEPTH[format])
