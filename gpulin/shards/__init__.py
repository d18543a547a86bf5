"""Training data as a sum of parts, wherever those parts live."""

from gpulin.shards.shard import LocalShards, Revision, Shard, Shards, add_up

__all__ = ["LocalShards", "Revision", "Shard", "Shards", "add_up"]
