"""Model parallelism in Megatron's way: the ranks (`world`), their sums (`group`) and the layers."""
