"""Converts a set of files into shards of the cache, with whoever else is at it.

Each unit, which is usually a file, has a folder. The shard `head` there holds its
examples or, if it is large, a plan of pieces that have a shard each. A process makes
whichever shard no other has locked, so nothing else need be agreed on.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import pathlib
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import filelock
import tensorflow as tf

from lingo import errors, eviction, progress, stores
from lingo.data import conversion, examples, files, formats, records, tables, tally
from lingo.text import lines

_SECONDS_ALONE, _BYTES_ALONE = (
  1.0,
  256 << 20,
)  # Shorter work is not worth starting helpers for.
_POLL_SECONDS = 0.02
_FILES_IN_PIECE = 256  # Where each is one record.

# A piece, fit for JSON: a range of the unit's files, and fields of a `FileSet`.
Spec = dict[str, Any]
Windows = Callable[[files.FileSet], list[tuple[int, int | None]]]

_log = logging.getLogger(__name__)


@dataclasses.dataclass(eq=False)
class _Unit:
  part: files.FileSet
  digests: dict[str, str]
  folder: pathlib.Path
  plan: list[Spec] | None = None
  made: dict[int, tables.Shard] = dataclasses.field(default_factory=dict)
  faults: dict[int, errors.DataError] = dataclasses.field(default_factory=dict)

  @property
  def size(self) -> int:
    return sum(stores.StatOf(self.part.Path(name)).size for name in self.digests)

  @property
  def share_done(self) -> float:
    return (len(self.made) + len(self.faults)) / len(self.plan or [{}])

  def Piece(self, spec: Spec) -> files.FileSet:
    piece = spec.get('piece') and lines.Piece(*spec['piece'])
    return dataclasses.replace(
      self.part,
      only=self.part.only[slice(*spec.get('files', [None]))],
      options=dataclasses.replace(self.part.options, piece=piece),
      window=spec.get('window'),
      place=spec.get('place'),
    )


class Shards:
  """Making one converts nothing.

  Args:
    part: The files.
    converter: Makes their examples.
    windows: See `RecordInput._Windows`. If None, all files are read as one piece.
    files_key: See `RecordInput._FilesKey`.
    start_helpers: Takes a job for `Help`, and whether it is urgent; returns what stops it.
    former: For a file's name and digest, the digest of earlier content to use instead.
  """

  def __init__(
    self,
    part: files.FileSet,
    converter: conversion.Converter,
    windows: Windows | None,
    files_key: Callable[[files.FileSet], str],
    start_helpers: Callable[[dict[str, Any], bool], Callable[[], Any]],
    former: Mapping[tuple[str, str], str] | None = None,
  ) -> None:
    self.part, self._converter, self._windows = part, converter, windows
    self._start_helpers = start_helpers
    self._stop_helpers: Callable[[], Any] = lambda: None
    self._sample: tuple[str, Spec, str] | None = None  # A unit, a piece, its digest.
    self._is_helper, self._warned = False, set[_Unit]()
    root = eviction.Folder(tables.FOLDER)

    def Unit(unit: files.FileSet) -> _Unit:
      digests = {k: (former or {}).get((k, x), x) for k, x in unit.Digests().items()}
      key = conversion.Key(unit, converter.key, digests, files_key(unit), bool(windows))
      return _Unit(unit, digests, root / key)

    whole = dataclasses.replace(part, only=tuple(part.Typed()))
    self._units = tally.Each(Unit, records.Units(whole) if windows else [whole])
    self.where = ','.join(map(part.Path, part.patterns))
    self._hold = eviction.Hold(
      f'examples of {self.where}', (x.folder for x in self._units)
    )

  def __len__(self) -> int:
    return len(self._units)

  @functools.cached_property
  def whole(self) -> examples.TableExamples:
    self.Convert()
    rows = self.Join(range(len(self)))
    if not len(rows):
      cause = (
        rows.table.tally.Describe(blanks=False) or 'it is empty, or the share read is'
      )
      raise errors.DataError(f'{self.where} gives no examples: {cause}.')
    return rows

  def Join(self, chosen: Sequence[int]) -> examples.TableExamples:
    """Returns the examples of converted units, and warns once of what they have lost."""
    units = [self._units[i] for i in sorted(chosen)]
    shards, groups = [], list[tuple[str, ...]]()
    for unit in units:
      for i, spec in enumerate(unit.plan or ()):
        shards.append((unit.made[i], len(groups) + spec.get('files', [0])[0]))
      groups += unit.part.Match()
    table = tables.Table(shards, self._converter.features)
    if len(table) and not self._warned.issuperset(units):
      self._warned.update(units)
      table.tally.Warn(self.part)
    return examples.TableExamples(table, groups, len(self) - len(units))

  def Convert(
    self,
    chosen: Sequence[int] | None = None,
    enough: Callable[[int, int], bool] = lambda count, size: False,
  ) -> int:
    """Converts units, and returns how many of the first are done.

    Args:
      chosen: Their numbers. Default: all.
      enough: Given how many of the first are done, and their size, whether to stop.
    """
    units = self._units if chosen is None else [self._units[i] for i in chosen]
    count = size = 0
    is_large = sum(x.size for x in units if not x.share_done) > _BYTES_ALONE
    help_at = time.monotonic() + _SECONDS_ALONE * (not is_large)

    def Tick() -> None:
      nonlocal help_at
      if bar.is_due:
        bar.Show(sum(unit.share_done for unit in units))
      if time.monotonic() > help_at and self._sample:
        help_at = float('inf')
        self._AskForHelp(units, is_urgent=True)

    def IsDone() -> bool:
      nonlocal count, size
      while count < len(units) and units[count].share_done == 1:
        unit, count = units[count], count + 1
        size += sum(shard.number_bytes for shard in unit.made.values())
        if enough(count, size) or (unit.faults and enough(count, 1 << 62)):
          return True
      return count == len(units)

    try:
      with progress.Bar(f'Converting {self.part}', len(units), 'files') as bar:
        has_added = self._Work(units, Tick, IsDone)
    finally:
      if help_at == float('inf'):
        self._stop_helpers()
    if has_added:
      eviction.Trim(now=True)
    faults = [e for unit in units[:count] for _, e in sorted(unit.faults.items())]
    with tally.Collecting():
      for unit in units:
        unit.faults.clear()
      for fault in faults:
        tally.Fault(fault)
    return count

  def Anticipate(self, chosen: Sequence[int]) -> None:
    """Has spare time go into converting these units."""
    self._AskForHelp([self._units[i] for i in chosen], is_urgent=False)

  def _AskForHelp(self, units: Sequence[_Unit], is_urgent: bool) -> None:
    left = [unit for unit in units if not self._IsOnDisk(unit)]
    pieces = sum(len(unit.plan or [{}]) - len(unit.made) for unit in left)
    if self._sample and pieces > is_urgent:
      self._stop_helpers()
      job = {'units': [x.folder.name for x in left], 'sample': self._sample}
      self._stop_helpers = self._start_helpers(job, is_urgent)

  def _IsOnDisk(self, unit: _Unit) -> bool:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
      head = tables.Shard(unit.folder / 'head', self._converter.features, verify=False)
      return all((unit.folder / _Name(x)).exists() for x in head.notes.get('plan', ()))
    return False

  def Cached(self) -> set[tuple[str, str]]:
    """Returns the name and digest of each file whose examples are all in the cache."""
    return {
      x for unit in filter(self._IsOnDisk, self._units) for x in unit.digests.items()
    }

  def Help(self, job: dict[str, Any]) -> None:
    """Converts for another process, which meets any fault itself and reports it."""
    self._is_helper, known = True, {unit.folder.name: unit for unit in self._units}
    name, spec, sample = job['sample']
    if name not in known:
      raise errors.ConfigError('its code or files are no longer the same')
    unit = known[name]
    with tables.Writer(unit.folder, self._converter.features) as writer, _OnCpu():
      with tally.Ignoring():
        rows = self._converter.Rows(unit.Piece(spec), tally.Tally())
        next(writer.Add(rows), None)
      if writer.sample != sample:
        raise errors.ConfigError('it makes other examples of the same records there')
    units = [known[name] for name in job['units'] if name in known]
    self._Work(units, lambda: None, lambda: False)

  def _Work(
    self, units: Sequence[_Unit], tick: Callable[[], None], is_done: Callable[[], bool]
  ) -> bool:
    """Returns whether any shard was missing."""
    self._has_added = False
    while not is_done() and (units := [x for x in units if x.share_done < 1]):
      for unit in units:
        self._Advance(unit, tick)
        if is_done():
          return self._has_added
      if any(unit.share_done < 1 for unit in units):  # Others have locked the rest.
        self._has_added = True
        tick()
        time.sleep(_POLL_SECONDS)
    return self._has_added

  def _Advance(self, unit: _Unit, tick: Callable[[], None]) -> None:
    def Try(i: int, name: str, spec: Spec | None) -> tables.Shard | None:
      try:
        shard = self._Make(unit, name, spec, tick)
      except errors.DataError as e:
        unit.faults[i] = e
        return None
      if shard and shard.notes['sample']:
        self._sample = unit.folder.name, spec or {}, shard.notes['sample']
      return shard

    if unit.plan is None and (head := Try(0, 'head', None)):
      unit.plan = head.notes.get('plan', [{}])
      unit.made = {} if 'plan' in head.notes else {0: head}
    for i, spec in enumerate(unit.plan or ()):
      if not (i in unit.made or i in unit.faults) and (x := Try(i, _Name(spec), spec)):
        unit.made[i] = x

  def _Make(
    self, unit: _Unit, name: str, spec: Spec | None, tick: Callable[[], None]
  ) -> tables.Shard | None:
    """Returns None while another process is making it."""
    path, features = unit.folder / name, self._converter.features
    with contextlib.suppress(OSError, ValueError):
      return tables.Shard(path, features, verify=not self._is_helper)
    try:
      unit.folder.mkdir(parents=True, exist_ok=True)
      with filelock.FileLock(f'{path}.lock', timeout=0):
        try:
          return tables.Shard(path, features)  # It may have been made meanwhile.
        except (OSError, ValueError) as e:
          if path.exists():
            _log.warning(f'The cached {path} cannot be used ({e}). Making it again.')
        self._Write(unit, path, spec, tick)
    except filelock.Timeout:
      return None
    except OSError as e:
      if e.filename and not str(e.filename).startswith(str(unit.folder)):
        raise  # The input has failed to read something.
      raise eviction.CannotWrite(unit.folder.parent, e) from e
    self._has_added = True
    eviction.Trim()
    return tables.Shard(path, features, verify=False)

  def _Write(
    self, unit: _Unit, path: pathlib.Path, spec: Spec | None, tick: Callable[[], None]
  ) -> None:
    notes: dict[str, Any] = {}
    with tables.Writer(unit.folder, self._converter.features) as writer, _OnCpu():
      if spec is None and len(plan := self._Plan(unit)) > 1:
        notes['plan'] = plan
      else:
        with tally.Collecting() as counted:
          for _ in writer.Add(self._converter.Rows(unit.Piece(spec or {}), counted)):
            self._sample = unit.folder.name, spec or {}, writer.sample
            tick()
        notes['tally'] = counted.ToJson()
      for name, digest in unit.Piece(spec or {}).Digests(fresh=True).items():
        if digest != unit.digests[name]:
          raise errors.DataError(
            f'{unit.part.Path(name)} has changed since this command began. Run it again.'
          )
      # It has a checksum, and so need not wait for the disk.
      writer.Finish(
        draft := path.with_suffix('.draft'), notes | {'sample': writer.sample}
      )
      draft.replace(path)

  def _Plan(self, unit: _Unit) -> list[Spec]:
    part, options = unit.part, unit.part.options
    kinds = {file_type for file_type, _ in part.only}
    if not self._windows or (len(kinds) > 1 and options.span != (0, 1)):
      return []
    if windows := self._windows(part):
      return [{'window': window} for window in windows]
    plan: list[Spec] = []
    if kinds == {'bytes'}:
      starts = range(0, len(part.only), _FILES_IN_PIECE)
      plan = [{'files': [i, i + _FILES_IN_PIECE]} for i in starts]
    for i, (file_type, (name, *_)) in enumerate(() if plan else part.only):
      pieces: Sequence[Any] = []
      with contextlib.suppress(errors.DataError, FileNotFoundError):  # Reading says so.
        if stores.StatOf(part.Path(name)).size > lines.PIECE_BYTES // 4:
          pieces = formats.Get(file_type).split(part.Path(name), options)
      plan += ({'files': [i, i + 1], 'piece': piece} for piece in pieces or [None])
    if len(plan) > 1 and (options.holdout or options.span != (0, 1)):
      sizes = [records.Measure(unit.Piece(spec)) for spec in plan]
      before, total = 0, sum(sizes)
      for spec, size in zip(plan, sizes, strict=True):
        spec['place'], before = [before, total], before + size
    return plan


def _Name(spec: Spec) -> str:
  return hashlib.sha256(json.dumps(spec).encode()).hexdigest()[:16]


def _OnCpu() -> contextlib.AbstractContextManager[Any]:
  """Helpers see no GPU, and must get the same bits."""
  has_gpu = tf.config.get_visible_devices('GPU')
  return tf.device('/CPU:0') if has_gpu else contextlib.nullcontext()
