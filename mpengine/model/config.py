"""The shape of a GPT-2, and the names and shapes of its weights."""

import math
from dataclasses import dataclass

from mpengine.kernels.interface import Activation


@dataclass(frozen=True)
class ModelConfig:
    layers: int
    hidden_size: int
    heads: int
    inner_size: int
    vocab_size: int
    max_positions: int
    activation: Activation = "gelu_tanh"
    norm_epsilon: float = 1e-5
    scale_by_head_size: bool = True
    scale_by_depth: bool = False
    tied_head: bool = True

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.heads

    @property
    def weight_count(self) -> int:
        return sum(map(math.prod, self.weight_shapes().values()))

    def attention_scale(self, layer: int) -> float:
        scale = self.head_size**-0.5 if self.scale_by_head_size else 1.0
        return scale / (layer + 1) if self.scale_by_depth else scale

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """What every checkpoint layout is mapped to. Ranks split a weight along its first axis."""
        hidden, inner, heads, head_size = (
            self.hidden_size,
            self.inner_size,
            self.heads,
            self.head_size,
        )
        layer = {
            "attention_norm.weight": (hidden,),
            "attention_norm.bias": (hidden,),
            "qkv.weight": (heads, 3, head_size, hidden),
            "qkv.bias": (heads, 3, head_size),
            "merge.weight": (heads, head_size, hidden),
            "merge.bias": (hidden,),
            "mlp_norm.weight": (hidden,),
            "mlp_norm.bias": (hidden,),
            "expand.weight": (inner, hidden),
            "expand.bias": (inner,),
            "contract.weight": (inner, hidden),
            "contract.bias": (hidden,),
        }
        return {
            "tokens.weight": (self.vocab_size, hidden),
            "positions.weight": (self.max_positions, hidden),
            **{f"{i}.{name}": shape for i in range(self.layers) for name, shape in layer.items()},
            "final_norm.weight": (hidden,),
            "final_norm.bias": (hidden,),
            **({} if self.tied_head else {"head.weight": (self.vocab_size, hidden)}),
        }
