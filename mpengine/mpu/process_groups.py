"""The groups of torch.distributed's default world, behind Megatron's accessors.

This is what DeepSpeed takes as `mpu=`. Neighbouring ranks form a model-parallel group, and the
ranks with the same place in their groups form a data-parallel group.
"""

import torch.distributed as dist


def _own_group_among(groups: list[list[int]]) -> dist.ProcessGroup:
    own, _ = dist.new_subgroups_by_enumeration(groups)
    assert isinstance(own, dist.ProcessGroup), "every rank is in one of the groups"
    return own


class ProcessGroups:
    def __init__(self, model_parallel_size: int) -> None:
        """Every rank must make one, at the same point."""
        ranks = list(range(dist.get_world_size()))
        size = model_parallel_size
        model_groups = [ranks[first : first + size] for first in ranks[::size]]
        data_groups = [ranks[place::size] for place in range(size)]
        self._model_group = _own_group_among(model_groups)
        self._data_group = _own_group_among(data_groups)

    def get_model_parallel_group(self) -> dist.ProcessGroup:
        return self._model_group

    def get_model_parallel_rank(self) -> int:
        return dist.get_rank(self._model_group)

    def get_model_parallel_world_size(self) -> int:
        return dist.get_world_size(self._model_group)

    def get_data_parallel_group(self) -> dist.ProcessGroup:
        return self._data_group

    def get_data_parallel_rank(self) -> int:
        return dist.get_rank(self._data_group)

    def get_data_parallel_world_size(self) -> int:
        return dist.get_world_size(self._data_group)
