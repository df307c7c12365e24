"""Describes the features of an example."""

import dataclasses
from collections.abc import Mapping
from typing import Any

Example = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Feature:
  """One feature of an example.

  Attributes:
    dtype: A NumPy dtype, or `bytes` for one string.
    shape: Without the batch axis. A leading None makes it a sequence, padded with 0.
    is_tokens: Whether it holds the tokenizer's ids, which subword dropout may recut.
    pad_to: A sequence's own fixed length. If None it is padded to the batch's length,
      and the longest such sequence gives the example's length.
    marks: If set, this sequence is nonzero at those tokens of that feature which count.
  """

  dtype: Any
  shape: tuple[int | None, ...] = ()
  is_tokens: bool = False
  pad_to: int | None = None
  marks: str = ''

  @property
  def is_sequence(self) -> bool:
    return self.shape[:1] == (None,)

  @property
  def is_string(self) -> bool:
    return self.dtype in (bytes, str)

  @property
  def item_shape(self) -> tuple[int, ...]:
    """The shape without a sequence's axis."""
    return tuple(size for size in self.shape if size is not None)


def LengthNames(features: Mapping[str, Feature]) -> list[str]:
  """Returns the features that decide an example's length."""
  return [name for name, f in features.items() if f.is_sequence and not f.pad_to]
