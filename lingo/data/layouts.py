"""Works out, from names alone, which files of a folder make up each split.

A split is named in a file's name (`train.txt`, `c4-train.00001-of-01024.json.gz`) or a
folder's (`validation/`, `train-clean-100/`). Files whose names differ only in their
numbers are shards of one set. If the folder holds nothing, the search goes a level down.
"""

import dataclasses
import fnmatch
import functools
import os
import re
from collections.abc import Iterator, Sequence

from lingo import stores
from lingo.data import patterns

STEMS = {
  'train': ('train', 'training'),
  'dev': ('dev', 'val', 'valid', 'validation'),
  'test': ('test', 't10k', 'testing'),
}
_DEEPEST, _DEEPEST_IN_SPLIT = 3, 8
_HIDDEN = '.', '~$', '__'  # An open spreadsheet has a lock file beside it.
_ABOUT_DATA = re.compile(
  r'(readme|licen[cs]e|requirements|_about)\.\w+'
  r'|(dataset_(infos?|dict)|state|_?(wids)?index|_info|\d+_stats)\.json'
)
_NOT_DATA = {
  'run.json',
  'export.json',
  'pyvenv.cfg',
}  # Folders that have one are passed by.
_NUMBER = re.compile(r'(?<=-)[0-9a-f]{16}(?=\.)|\d+')
_YEAR = re.compile(r'(19|20)\d\d')

Kind = tuple[str, ...]  # One ending, or those of line-aligned files.
Sides = list[str]


@dataclasses.dataclass
class Found:
  """The files of a split, by their paths from the folder. One may lack a side."""

  shards: list[Sides]

  def __str__(self) -> str:
    more = len(self.shards) - 1
    return ' and '.join(self.shards[0]) + f' (with {more:,} more)' * bool(more)


class Layout:
  """How a folder's files make up the splits of a data set.

  Attributes:
    found: For each split, the sets of files that could be it, the best first.
  """

  def __init__(
    self, folder: str, tiers: Sequence[Sequence[Kind]], any_name: bool
  ) -> None:
    """A kind of an earlier tier wins over any of a later one."""
    self._folder, self._tiers = folder, tiers
    self._kinds = [kind for tier in tiers for kind in tier]
    self._children = functools.cache(self._Children)
    places = ['']
    self.found = self._Named('')
    for depth in range(_DEEPEST + 1):
      named = [found for found in map(self._Named, places) if found['train']]
      if len(named) == 1:
        self.found = {k: x or self.found[k] for k, x in named[0].items()}
      if named or (any_name and self._TakeLone(places)):
        return
      places = [
        f'{place}{name}/'
        for place in places
        for name, is_folder in self._children(place).items()
        if is_folder and depth < _DEEPEST and not SplitOf(name)
        if not _NOT_DATA & self._children(f'{place}{name}/').keys()
      ]

  def _Children(self, place: str) -> dict[str, bool]:
    found = stores.Children(os.path.join(self._folder, place))
    return {name: x for name, x in found.items() if not name.startswith(_HIDDEN)}

  def Files(self, place: str = '') -> list[str]:
    names = (name for name, is_folder in self._children(place).items() if not is_folder)
    return [place + x for x in names if not _ABOUT_DATA.fullmatch(x.lower())]

  def Has(self, path: str) -> bool:
    place = os.path.dirname(path)
    return os.path.basename(path) in self._children(place and f'{place}/')

  def IsWhole(self, found: Found) -> bool:
    return all(self.Has(name) for sides in found.shards for name in sides)

  def _Under(self, place: str, depth: int) -> Iterator[str]:
    yield from self.Files(place)
    for name, is_folder in self._children(place).items():
      if is_folder and depth:
        yield from self._Under(f'{place}{name}/', depth - 1)

  def _Named(self, place: str) -> dict[str, list[Found]]:
    found: dict[str, list[Found]] = {}
    names = self.Files(place)
    folders = [name for name, is_folder in self._children(place).items() if is_folder]
    for split, stems in STEMS.items():
      ranked = []
      for tier, kinds in enumerate(self._tiers):
        for number, kind in enumerate(kinds):
          for sets in _Sets(_OfKind(names, kind, either_side=split == 'dev'), split):
            stem = os.path.basename(_Stem(sets.shards[0][0], kind[0]) or '').lower()
            if SplitOf(stem) == split and _IsAkin(stem, split, found.get('train', [])):
              # Then come shards, and last such names as `train_old`.
              rank = stems.index(stem) if stem in stems else len(stems)
              rank += rank == len(stems) and not _IsNumbered(stem) and split != 'test'
              key = rank > len(stems), not self.IsWhole(sets), tier, rank, number
              ranked.append((key, sets))
      found[split] = [sets for _, sets in sorted(ranked, key=lambda item: item[0])]
      own = sorted(
        (x for x in folders if SplitOf(x) == split), key=lambda x: x not in stems
      )
      # LibriSpeech's training set is several folders, and each dev set is one.
      is_joined = split == 'train' and all(map(_IsNumbered, own))
      # Beside a file, a folder is only a rival, and may hold a million recordings.
      depth = 0 if found[split] else _DEEPEST_IN_SPLIT
      for group in [own] if is_joined else [[x] for x in own]:
        inside = [path for x in group for path in self._Under(f'{place}{x}/', depth)]
        of_kinds = (_OfKind(inside, kind) for kind in self._kinds)
        found[split] += map(Found, filter(None, of_kinds))
    return found

  def _TakeLone(self, places: list[str]) -> bool:
    """Takes the only other set here for training. Returns whether there is any."""
    names = [path for place in places for path in self.Files(place)]
    near = self._Named(places[0]) if len(places) == 1 else self.found
    taken = {
      x for k in near for sets in near[k] for sides in sets.shards for x in sides
    }
    left = [name for name in names if name not in taken]
    each = (
      [
        x
        for kind in kinds
        for x in _Sets(_OfKind(left, kind), 'train')
        if self.IsWhole(x)
      ]
      for kinds in self._tiers
    )
    first, *later = list(filter(None, each)) or [[]]
    if len(first) == 1:
      rivals = [x for sets in later for x in sets]
      if self._children(places[0]).get('data'):
        rivals += self._Named(f'{places[0]}data/')['train']
      self.found = {k: near[k] or x for k, x in self.found.items()}
      self.found['train'] = first + rivals
    return bool(first)

  def Pattern(self, found: Found) -> str:
    """Returns a glob for these files if there is one that takes no other, or else a list."""
    if len(found.shards) > 1:
      globs = [self._Glob(side) for side in zip(*found.shards, strict=True)]
      if all(globs):
        return '|'.join(globs)
    return ','.join('|'.join(map(patterns.Literal, sides)) for sides in found.shards)

  def _Glob(self, paths: Sequence[str]) -> str:
    levels = [path.split('/') for path in paths]
    if len(set(map(len, levels))) > 1 or any(re.search(r'[][*?,|:]', x) for x in paths):
      return ''
    parts = [_Covering(set(names)) for names in zip(*levels, strict=True)]
    matched = ['']
    for i, part in enumerate(parts, 1):
      matched = [
        place + name + '/' * is_folder
        for place in matched
        for name, is_folder in self._children(place).items()
        if is_folder == (i < len(parts)) and fnmatch.fnmatchcase(name, part)
      ]
    pattern = '/'.join(parts)
    return (
      pattern
      if set(matched) == set(paths) and pattern == patterns.Literal(pattern)
      else ''
    )


def _Covering(names: set[str]) -> str:
  """Returns a glob for names, with a star in the place of what differs."""
  if len(names) == 1:
    return min(names)
  if len(shapes := {_NUMBER.sub('*', name) for name in names}) == 1:
    return re.sub(r'\*+', '*', min(shapes))
  starts = {re.split('[^a-zA-Z]', name)[0] for name in names}
  ends = {os.path.splitext(name)[1] for name in names}
  return '*'.join(min(x) if len(x) == 1 else '' for x in (starts, ends))


def SplitOf(stem: str) -> str | None:
  """Returns the split that one word of a name stands for."""
  named = [split for split, stems in STEMS.items() if _Words(stem) & set(stems)]
  if stem.lower().startswith('test'):
    return 'test'
  return named[0] if len(named) == 1 else None


def _IsAkin(stem: str, split: str, train: list[Found]) -> bool:
  """`wiki.valid` is a dev set beside `wiki.train`, but `dev_notes` is none."""
  known = {'of', *STEMS[split], *(_Words(train[0].shards[0][0]) if train else ())}
  return split == 'train' or stem.startswith('test') or _Words(stem) <= known


def _Words(name: str) -> set[str]:
  return set(re.findall('t10k|[a-z]+', re.sub('-[0-9a-f]{16}', '', name.lower())))


def _IsNumbered(name: str) -> bool:
  return bool(_NUMBER.search(name))


def _Stem(path: str, ending: str) -> str | None:
  pattern = rf'(.*){re.escape(ending)}(-\d+-of-\d+)?'  # As in `a.tfrecord-0-of-8`.
  found = re.fullmatch(pattern, patterns.Plain(path), re.IGNORECASE | re.DOTALL)
  return found and ''.join(found.groups(''))


def _OfKind(paths: list[str], kind: Kind, either_side: bool = False) -> list[Sides]:
  """Returns the files of a kind, each once although it may be there compressed too."""
  by_side: list[dict[str, str]] = [{} for _ in kind]
  stems: dict[str, str] = {}
  for i, ending in enumerate(kind):
    for path in paths:
      if (stem := _Stem(path, ending)) is not None:
        key = stem.lower() if len(kind) > 1 else stem  # Partners may differ in case.
        by_side[i].setdefault(key, path)
        if either_side or not i:
          stems.setdefault(key, stem)
  return [
    [side.get(key, stem + ending) for side, ending in zip(by_side, kind, strict=True)]
    for key, stem in stems.items()
  ]


def _Sets(files: list[Sides], split: str) -> list[Found]:
  """Groups shards. `test2016` and `test2017` are two sets."""

  def Mask(number: re.Match[str]) -> str:
    return number[0] if split != 'train' and _YEAR.fullmatch(number[0]) else '#'

  sets: dict[str, Found] = {}
  for sides in files:
    shape = _NUMBER.sub(Mask, patterns.Plain(sides[0]))
    sets.setdefault(shape, Found([])).shards.append(sides)
  return list(sets.values())
