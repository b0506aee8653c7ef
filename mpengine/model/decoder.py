"""The decoder-only transformer, written once for every family, back end and rank count."""

from collections.abc import Callable

import torch
from torch import Tensor

from mpengine.kernels.interface import AttentionSettings, Batch
from mpengine.model.config import ModelConfig
from mpengine.model.overlap import pays_to_overlap, run_in_halves
from mpengine.model.shard import Shard
from mpengine.mpu.group import ModelParallelGroup
from mpengine.mpu.layers import ColumnParallelLinear, RowParallelLinear, VocabParallelEmbedding


class DecoderLayer:
    """Attention and then an MLP. Each normalises its input, and adds its result to it."""

    def __init__(
        self, group: ModelParallelGroup, config: ModelConfig, shard: Shard, index: int
    ) -> None:
        self.ops = group.ops
        self.qkv_proj = ColumnParallelLinear(
            group,
            shard.qkv_proj(f"{index}.qkv_proj"),
            norm=shard.norm(f"{index}.attention_norm", config.norm),
        )
        self.attention = AttentionSettings(
            shard.heads,
            config.attention_scale(index),
            query_norm=shard.norm(f"{index}.query_norm", "rms") if config.qk_norm else None,
            key_norm=shard.norm(f"{index}.key_norm", "rms") if config.qk_norm else None,
        )
        self.out_proj = RowParallelLinear(group, shard.out_proj(f"{index}.out_proj"))
        self.up_proj = ColumnParallelLinear(
            group,
            shard.up_proj(f"{index}.up_proj"),
            norm=shard.norm(f"{index}.mlp_norm", config.norm),
            activation=config.activation,
            gate=shard.up_proj(f"{index}.gate_proj") if config.gated_mlp else None,
        )
        self.down_proj = RowParallelLinear(group, shard.down_proj(f"{index}.down_proj"))

    def __call__(
        self,
        hidden: Tensor,  # [rows, hidden]
        cache: Tensor,
        batch: Batch,
        rotation: Tensor | None,
        only_outputs: bool,
    ) -> Tensor:
        attended = self.attend(hidden, cache, batch, rotation)
        if only_outputs:  # the other rows have left their keys and values, and are done
            attended = self.ops.take(attended, batch.outputs)
            hidden = self.ops.take(hidden, batch.outputs)
        hidden = self.out_proj(attended, residual=hidden)
        intermediate = self.up_proj(hidden)  # [rows, own part of the intermediate size]
        return self.down_proj(intermediate, residual=hidden)

    def attend(
        self, hidden: Tensor, cache: Tensor, batch: Batch, rotation: Tensor | None
    ) -> Tensor:
        qkv = self.qkv_proj(hidden)  # [rows, (own queries + 2 × own kv heads) × head size]
        return self.ops.attend(qkv, cache, batch, self.attention, rotation)


# Makes the layer of an index. Training wraps each `DecoderLayer` in one of its own.
type MakeLayer = Callable[[ModelParallelGroup, ModelConfig, Shard, int], Callable[..., Tensor]]


class Decoder:
    """One rank's part of the model."""

    def __init__(
        self,
        group: ModelParallelGroup,
        config: ModelConfig,
        shard: Shard,
        make_layer: MakeLayer = DecoderLayer,
    ) -> None:
        self.ops = group.ops
        self._group = group
        self.vocab = shard.vocab
        self.heads = shard.heads

        self.token_embedding = VocabParallelEmbedding(
            group, shard.vocab_table("token_embedding"), shard.vocab.start, config.tied_head
        )
        self.rotary = config.rotary
        if self.rotary:
            self.frequencies = torch.tensor(self.rotary.frequencies, device=self.ops.device)
        else:
            self.position_embedding = self.ops.pack_table(shard.whole_table("position_embedding"))
        self.layers = [make_layer(group, config, shard, i) for i in range(config.num_layers)]
        self.final_norm = shard.norm("final_norm", config.norm)
        if config.tied_head:
            self.lm_head = self.token_embedding
        else:
            self.lm_head = VocabParallelEmbedding(
                group, shard.vocab_table("lm_head"), shard.vocab.start, is_head=True
            )

    def __call__(self, batch: Batch, cache: Tensor, only_outputs: bool) -> Tensor:
        """The final hidden states [rows or outputs, hidden], of which `lm_head` makes logits."""
        rotation = positions = None
        if self.rotary:
            rotation = self.ops.rotation(batch.positions, self.frequencies, self.rotary.scale)
        else:
            positions = self.ops.embed(batch.positions, self.position_embedding, 0, None)
        hidden = self.token_embedding(batch.tokens, residual=positions)
        *earlier, (last_layer, last_cache) = zip(self.layers, cache, strict=True)
        if pays_to_overlap(self._group, rows=len(hidden)):
            run_in_halves(self._group, earlier, hidden, batch, rotation)
        else:
            for layer, layer_cache in earlier:
                hidden = layer(hidden, layer_cache, batch, rotation, False)
        hidden = last_layer(hidden, last_cache, batch, rotation, only_outputs)
        return self.ops.norm(hidden, self.final_norm)
