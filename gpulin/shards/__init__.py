"""Training data as a sum of parts, wherever those parts live."""

from gpulin.shards.shard import Revision, Shard, Shards, add_up

__all__ = ["Revision", "Shard", "Shards", "add_up"]
