"""Characters that a base's vocabulary has, and that its training never showed it.

Training pushes the head's rows for such tokens the same way at every step, so they end up nearly
parallel. No change to the layers can then tell them apart: LoRA must train those rows too. The
bundled model has 她, 吗 and 啦 like that, since the old poems never use them.
"""

from collections import Counter
from collections.abc import Iterable

from torch import Tensor
from torch.nn import functional

from mpengine.lyrics.characters import is_han
from mpengine.text.tokenizer import Tokenizer

_MOST_CHARACTERS = 1000  # the commonest in the songs, since each is compared with every row
_LEAST_USES = 3
_TWIN_COSINE = 0.85  # characters that were learned stay below 0.75, even 蝴 and 蝶
_LEAST_TWINS = 5  # one or two may be its other forms
_CHUNK_ROWS = 100


def unlearned_ids(head: Tensor, tokenizer: Tokenizer, texts: Iterable[str]) -> list[int]:
    counts = Counter(char for text in texts for char in text)
    common = [char for char, count in counts.most_common() if count >= _LEAST_USES and is_han(char)]
    spellings = (tokenizer.encode_piece(char).ids for char in common[:_MOST_CHARACTERS])
    ids = [spelling[0] for spelling in spellings if len(spelling) == 1]

    directions = functional.normalize(head.float() - head.float().mean(0))
    found = []
    for start in range(0, len(ids), _CHUNK_ROWS):
        chunk = ids[start : start + _CHUNK_ROWS]
        twins = (directions[chunk] @ directions.T > _TWIN_COSINE).sum(1) - 1
        found += [token for token, count in zip(chunk, twins, strict=True) if count >= _LEAST_TWINS]
    return found
