"""Cuts a tensor into blocks and puts it together again."""

import dataclasses
import math
from collections.abc import Sequence

import tensorflow as tf

from lingo.errors import ConfigError


@dataclasses.dataclass(frozen=True)
class PartitionConfig:
  """An axis over `max_dim_size` is cut into `partition_size` pieces and a remainder."""

  max_dim_size: int
  partition_size: int

  def __post_init__(self) -> None:
    if not 1 <= self.partition_size <= self.max_dim_size:
      raise ConfigError(
        f'partition_size must be from 1 to max_dim_size ({self.max_dim_size}), '
        f'not {self.partition_size}.'
      )

  def Split(self, length: int) -> list[int]:
    """Returns the sizes of the pieces of an axis."""
    if length <= self.max_dim_size:
      return [length]
    whole, rest = divmod(length, self.partition_size)
    return [self.partition_size] * whole + ([rest] if rest else [])


@dataclasses.dataclass(frozen=True)
class PartitionMetadata:
  """How each axis of a tensor is cut."""

  split_sizes_per_dim: list[list[int]]
  num_splits_per_dim: list[int]


class TensorPartitioner:
  """Lists a tensor's blocks with the first axis varying fastest. Names are Lingvo's."""

  @classmethod
  def partition_metadata(
    cls, tensor: tf.Tensor, partition_info: PartitionConfig
  ) -> PartitionMetadata:
    """Returns how `tensor`, whose shape must be static, is cut."""
    sizes = [partition_info.Split(length) for length in tensor.shape]
    return PartitionMetadata(sizes, [len(s) for s in sizes])

  @classmethod
  def partition_tensor(
    cls, tensor: tf.Tensor, partition_info: PartitionConfig
  ) -> list[tf.Tensor]:
    """Returns the blocks of `tensor`."""
    blocks = [tensor]
    sizes = cls.partition_metadata(tensor, partition_info).split_sizes_per_dim
    for axis in reversed(range(len(sizes))):
      if len(sizes[axis]) > 1:
        blocks = [piece for b in blocks for piece in tf.split(b, sizes[axis], axis)]
    return blocks

  @classmethod
  def reform_tensor(
    cls, partitioned_tensors: Sequence[tf.Tensor], num_splits_per_dim: Sequence[int]
  ) -> tf.Tensor:
    """Undoes `partition_tensor`."""
    blocks = list(partitioned_tensors)
    if len(blocks) != math.prod(num_splits_per_dim):
      raise ValueError(f'{len(blocks)} blocks do not fill {list(num_splits_per_dim)}.')
    for axis, n in enumerate(num_splits_per_dim):
      if n > 1:
        blocks = [tf.concat(blocks[i : i + n], axis) for i in range(0, len(blocks), n)]
    return blocks[0]
