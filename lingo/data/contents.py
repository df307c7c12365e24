"""What a training batch is made of, and the same batch without some of that."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from lingo import core
from lingo.data import examples, files, reader, summary
from lingo.data import features as features_lib


class Item(NamedTuple):
  """An example in a batch; of a window over running text, the part from one line.

  Attributes:
    segment: Its place in the row, from 0.
    file: As the pattern matched it.
    path: Where that file is.
    span: In a window, the positions of its tokens.
  """

  row: int
  segment: int
  file: str
  line: int
  path: str
  span: tuple[int, int] | None = None


@dataclasses.dataclass(frozen=True)
class Contents:
  """Nothing is worked out until it is asked for.

  Attributes:
    parts: The files behind each of the draw's parts.
    collate: Returns new arrays of the draw, as `_FinishBatch` is given them.
    finish: Makes the task's batch of those.
    excluded: The items that the delivered batch is without.
  """

  draw: reader.Draw
  parts: Sequence[files.FileSet]
  features: Mapping[str, features_lib.Feature]
  tokenizer: Any
  collate: Callable[[], core.NestedMap]
  finish: Callable[[core.NestedMap], core.NestedMap]
  excluded: frozenset[Item] = frozenset()

  @functools.cached_property
  def items(self) -> list[Item]:
    found = []
    for row, refs in enumerate(self.draw.rows):
      for segment, (part, index, epoch) in enumerate(refs):
        view = self.draw.parts[part]
        for origin, span in examples.Lines(view, index, epoch):
          file, _, line = origin.rpartition(':')
          path = self.parts[part].Path(file)
          found.append(Item(row, segment, file, int(line), path, span))
    return found

  def Shown(self, item: Item) -> dict[str, Any]:
    """Returns its features for people."""
    part, index, epoch = self.draw.rows[item.row][item.segment]
    example = self.draw.parts[part].Get(index, epoch)
    if item.span:
      example = {name: x[slice(*item.span)] for name, x in example.items()}
    return summary.Shown(example, self.features, self.tokenizer)

  def Without(self, items: Iterable[Item]) -> core.NestedMap:
    """Returns the batch with filler in the place of these. All else stays where it is.

    Tokens of a window become padding, but remain as the context of those after them.
    """
    batch, gone = self.collate(), set(items)
    for item in gone:
      if item.span:
        (name,) = features_lib.LengthNames(self.features)
        batch[f'{name}_paddings'][item.row, slice(*item.span)] = 1
      else:
        self._Blank(batch, item)
    left = {item.row for item in self.items if item not in gone}
    batch.weight[[item.row for item in gone if item.row not in left]] = 0
    return self.finish(batch)

  def _Blank(self, batch: core.NestedMap, item: Item) -> None:
    lengths = features_lib.LengthNames(self.features)
    places: dict[str, Any] = dict.fromkeys(self.features, item.row)
    for name, f in self.features.items():
      along = name if f.is_sequence else ''.join(lengths[:1])
      if (ids := batch.get(f'{along}_segment_ids')) is not None:
        places[name] = item.row, ids[item.row] == item.segment + 1
    for name, place in places.items():
      batch[name][place] = b'' if self.features[name].is_string else 0
      for suffix, value in ('paddings', 1), ('segment_ids', 0), ('segment_pos', 0):
        if self.features[name].is_sequence and f'{name}_{suffix}' in batch:
          batch[f'{name}_{suffix}'][place] = value
