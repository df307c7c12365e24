"""A run at a URL, as a working copy in the cache that is kept in step with the store.

All other code sees an ordinary folder. The data of a checkpoint is an empty file there
until it is opened. A checkpoint's index is uploaded last, and so commits it.
"""

import contextlib
import functools
import hashlib
import json
import logging
import os
import pathlib
import re
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

import filelock

from lingo import cache, errors, eviction, fs, stores
from lingo.runtime.storage import lease as lease_lib

_FOLDER = 'working-copies-v1'
_INFO, _POINTER, _PARTS = 'run.json', 'train/checkpoint', '.parts'
_DATA = re.compile(r'(train/.*ckpt-\d+)\.data-.*')
_BUNDLE = re.compile(r'train/ckpt-(\d+)\..*')
_OWN_FOLDERS = 'train', 'assets', 'code'
_POLL_SECONDS, _RECORD_SECONDS = 0.5, 30

_log = logging.getLogger(__name__)


def At(url: str) -> 'Mirror':
  return _Mirror(stores.Absolute(url), cache.Root())


@functools.cache
def _Mirror(url: str, root: pathlib.Path) -> 'Mirror':
  return Mirror(url)


def Around(path: pathlib.Path) -> 'Mirror | None':
  """Returns the one whose working copy is, or holds, `path`."""
  if not path.is_relative_to(top := cache.Root() / _FOLDER):
    return None
  with contextlib.suppress(OSError, IndexError):
    return At((top / path.relative_to(top).parts[0] / 'url').read_text('utf-8'))
  return None


class Mirror:
  """Its state has, for each file, what it was here and in the store when they agreed."""

  def __init__(self, url: str) -> None:
    self.url, key = url, hashlib.sha256(url.encode()).hexdigest()[:32]
    self._home = eviction.Folder(_FOLDER) / key
    self._hold = eviction.Hold(f'working copy of {url}', [self._home])
    self.path = self._home / 'run'
    if not (self._home / 'url').exists():
      fs.WriteText(self._home / 'url', url)
    self._lock = filelock.FileLock(self._home / '.lock')
    self._lease: lease_lib.Lease | None = None

  @contextlib.contextmanager
  def _State(self) -> Iterator[dict[str, Any]]:
    with self._lock:
      state = {'holder': '', 'files': {}}
      with contextlib.suppress(OSError, ValueError, TypeError):
        state |= json.loads((self._home / 'state.json').read_bytes())
      try:
        yield state
      finally:
        fs.WriteText(self._home / 'state.json', json.dumps(state))

  def _Local(self, folder: str = '') -> dict[str, list[int]]:
    """Returns what tells each file's changes. Hidden ones are locks and drafts."""
    found = {}
    for top, inner, names in os.walk(self.path / folder):
      inner[:] = [name for name in inner if not name.startswith('.')]
      for file in (pathlib.Path(top, x) for x in names if not x.startswith('.')):
        with contextlib.suppress(FileNotFoundError):
          found[file.relative_to(self.path).as_posix()] = _Signature(file)
    return found

  def _Url(self, name: str) -> str:
    return f'{self.url}/{name}'

  # From the store.

  def Pull(self) -> None:
    """Makes the copy match the store. No trainer may be at work in the copy."""
    with self._State() as state:
      self._Pull(state, lease_lib.Current(self.url).get('holder'))

  def _Pull(self, state: dict[str, Any], last_holder: str | None) -> None:
    known, local = state['files'], self._Local()
    has_run = _INFO in stores.Children(self.url)
    names = (
      {x for x in stores.Walk(self.url) if not _IsPrivate(x)} if has_run else set()
    )
    stored = {
      x: stores.StatOf(self._Url(x)).version for x in names if _IsCommitted(x, names)
    }
    # What was written here and not yet uploaded still counts, unless the run has moved on.
    has_moved = last_holder != state['holder'] and any(
      known.get(name, (None, None))[1] != version
      for name, version in stored.items()
      if name == _INFO or name.startswith(('train/', 'control/'))
    )
    is_ahead = not has_moved if has_run else _INFO not in known
    if not is_ahead:
      (self._home / eviction.ONLY_COPY).unlink(missing_ok=True)
    # So does what was uploaded and never committed, which must be sent again.
    for name in [x for x in known if is_ahead and x not in stored]:
      if not has_run or not _IsCommitted(name, known):
        del known[name]
    for name in local.keys() | known.keys():
      here, there = known.get(name, (None, None))
      is_changed = local.get(name) != here
      if is_ahead and is_changed and name in local:
        continue
      if is_changed or stored.get(name) != there:
        (self.path / name).unlink(missing_ok=True)
        local.pop(name, None)
        known.pop(name, None)

    def Get(name: str) -> None:
      with contextlib.suppress(FileNotFoundError):  # A live trainer has deleted it.
        if _DATA.fullmatch(name):
          fs.WriteText(self.path / name, '')
        else:
          stores.Download(self._Url(name), self.path / name)
        known[name] = _Signature(self.path / name), stored[name]

    for batch in _InOrder(stored.keys() - local.keys(), is_new=True):
      stores.Each(Get, batch)
    for top, _, _ in os.walk(self.path, topdown=False):
      with contextlib.suppress(OSError):
        os.rmdir(top)

  def Fetch(self, files: Iterable[pathlib.Path]) -> None:
    """Downloads those of a checkpoint's files that are only stand-ins."""
    if not (empty := [file for file in files if _IsEmpty(file)]):
      return
    with self._State() as state:
      for file in filter(_IsEmpty, empty):
        if (name := file.relative_to(self.path).as_posix()) in state['files']:
          try:
            stores.Download(self._Url(name), file)
          except FileNotFoundError:  # A trainer elsewhere has newer ones.
            return self._Pull(state, lease_lib.Current(self.url).get('holder'))
          state['files'][name][0] = _Signature(file)

  # To the store.

  @contextlib.contextmanager
  def Leading(self) -> Iterator[None]:
    """Holds the lease, and uploads in the background. The caller has the copy's lock."""
    with self._State() as state:
      children = stores.Children(self.url)
      if (
        not {_INFO, stores.UNFINISHED} & children.keys()
        and children.keys() & _OWN_FOLDERS
      ):
        raise errors.ConfigError(
          f'{self.url} has checkpoints, assets or code but no run.json, so it is not a '
          'lingo run. Choose another --logdir.'
        )
      lease = lease_lib.Lease(self.url, dead=state['holder'])
      try:
        self._Pull(state, lease.previous)
        state['holder'] = lease.holder
        self._RemoveLeftovers(state)
      except BaseException:
        lease.Release()
        raise
    self._lease, ended = lease, threading.Event()
    thread = threading.Thread(target=self._Upload, args=[ended], daemon=True)
    thread.start()
    try:
      yield
    finally:
      ended.set()
      try:
        thread.join()
        self._Push()
        (self._home / eviction.ONLY_COPY).unlink(missing_ok=True)
      except (stores.StoreError, errors.UserError) as e:
        with contextlib.suppress(OSError):
          (self._home / eviction.ONLY_COPY).touch()
        raise errors.RunError(
          f'{e} The newest checkpoint may be only on this machine. Run the command again '
          'here to upload it.'
        ) from None
      finally:
        self._lease = None
        lease.Release()

  def _RemoveLeftovers(self, state: dict[str, Any]) -> None:
    """Removes what an interrupted upload has left, which nothing has committed."""
    for folder in *_OWN_FOLDERS, _PARTS:
      for name in (f'{folder}/{x}' for x in stores.Walk(self._Url(folder))):
        is_ours = (
          _INFO not in state['files'] or _DATA.fullmatch(name) or folder == _PARTS
        )
        if is_ours and name not in state['files']:
          stores.Remove(self._Url(name))

  def RequireLease(self) -> None:
    if self._lease:
      self._lease.Require()

  def _Upload(self, ended: threading.Event) -> None:
    sent, due = None, 0.0
    while not ended.wait(_POLL_SECONDS):
      now = [self._Local('train').get(_POINTER), self._Local('control')]
      with contextlib.suppress(FileNotFoundError):
        now.append(_Signature(self.path / _INFO))
      if now != sent or time.monotonic() > due:
        try:
          self._Push()
        except (errors.RunError, errors.UserError, OSError) as e:
          if self._lease and self._lease.is_lost:
            return
          _log.warning(f'{e} Training goes on, and the upload will be tried again.')
        sent, due = now, time.monotonic() + _RECORD_SECONDS

  @contextlib.contextmanager
  def Adding(self, folder: str) -> Iterator[None]:
    """A block that writes results in one folder, which needs no lease."""
    with self._lock:
      yield
      with self._State() as state:
        self._Send(state, self._Snapshot(state, folder)[1])

  def _Push(self) -> None:
    """Makes the store match the copy, as that is now."""
    assert self._lease
    with self._State() as state:
      known, (local, changed) = state['files'], self._Snapshot(state)
      if _INFO not in local:
        return
      is_new = _INFO not in known
      if is_new:
        stores.Write(self._Url(stores.UNFINISHED), b'')
      self._Send(state, changed, is_new)
      if is_new:
        stores.Remove(self._Url(stores.UNFINISHED))
      gone = [name for name in known.keys() - local.keys() if _MayGo(name, local)]
      for batch in reversed(_InOrder(gone)):
        self._lease.Confirm()
        stores.Each(lambda name: stores.Remove(self._Url(name)), batch)
        for name in batch:
          del known[name]

  def _Snapshot(
    self, state: dict[str, Any], folder: str = ''
  ) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """Returns all files and the changed ones, which it also puts in the outbox.

    There they are safe from a trainer that appends to them, or deletes them.
    """
    while True:
      shutil.rmtree(self._home / 'outbox', ignore_errors=True)
      # A listing that has an index can have missed its data, but the next one cannot.
      first, local = self._Local(folder), self._Local(folder)
      local = {k: x for k, x in local.items() if k in first or not k.endswith('.index')}
      changed = {
        name: x
        for name, x in local.items()
        if x != state['files'].get(name, [None])[0] and _IsCommitted(name, local)
      }
      with contextlib.suppress(FileNotFoundError):
        for name in changed:
          (copy := self._home / 'outbox' / name).parent.mkdir(
            parents=True, exist_ok=True
          )
          (fs.Link if _DATA.fullmatch(name) else shutil.copyfile)(
            self.path / name, copy
          )
        return local, changed

  def _Send(
    self, state: dict[str, Any], changed: dict[str, list[int]], is_new: bool = False
  ) -> None:
    known = state['files']
    # Checkpoints share the file of their frozen weights, which the store can copy itself.
    twins = {tuple(x): name for name, (x, _) in known.items() if _DATA.fullmatch(name)}

    def Put(name: str) -> None:
      if twin := twins.get(tuple(changed[name])):
        stores.Copy(self._Url(twin), self._Url(name))
      else:
        stores.Upload(self._home / 'outbox' / name, self._Url(name))
      known[name] = changed[name], stores.StatOf(self._Url(name), fresh=True).version

    for batch in _InOrder(changed, is_new):
      if self._lease:
        self._lease.Confirm()
      stores.Each(Put, batch)
    shutil.rmtree(self._home / 'outbox', ignore_errors=True)

  # Between the machines of a mesh.

  def SendParts(self, scratch: pathlib.Path) -> None:
    for file in scratch.iterdir():
      stores.Upload(file, self._Url(f'{_PARTS}/{scratch.name}/{file.name}'))
    shutil.rmtree(scratch)

  def ReceiveParts(self, scratch: pathlib.Path) -> None:
    def Move(name: str) -> None:
      stores.Download(f'{folder}/{name}', scratch / name)
      stores.Remove(f'{folder}/{name}')

    stores.Each(Move, stores.Children(folder := self._Url(f'{_PARTS}/{scratch.name}')))


def _Signature(file: pathlib.Path) -> list[int]:
  stat = file.stat()
  return [stat.st_ino, stat.st_size, stat.st_mtime_ns]


def _IsEmpty(file: pathlib.Path) -> bool:
  with contextlib.suppress(FileNotFoundError):
    return not file.stat().st_size
  return False


def _IsPrivate(name: str) -> bool:
  return name.startswith(f'{lease_lib.FOLDER}/') or '/.' in f'/{name}'


def _IsCommitted(name: str, names: Any) -> bool:
  return not (data := _DATA.fullmatch(name)) or f'{data[1]}.index' in names


def _MayGo(name: str, local: Iterable[str]) -> bool:
  """A checkpoint goes only for a newer one, or as damaged: not with a deleted cache."""
  if not (bundle := _BUNDLE.fullmatch(name)):
    return True
  step = int(bundle[1])
  indices = filter(
    None, map(_BUNDLE.fullmatch, (x for x in local if x.endswith('.index')))
  )
  is_aside = any(x.startswith(f'train/damaged/{step}') for x in local)
  return is_aside or any(int(x[1]) > step for x in indices)


def _InOrder(names: Iterable[str], is_new: bool = False) -> list[list[str]]:
  """Returns batches, each of which refers only to those before it.

  A new run exists once it has its run.json, so that then comes last.
  """

  def Rank(name: str) -> int:
    if name == _INFO:
      return 4 if is_new else 1
    return 3 if name == _POINTER else 2 * name.endswith('.index')

  ranks = {name: Rank(name) for name in sorted(names)}
  return [[x for x in ranks if ranks[x] == rank] for rank in sorted({*ranks.values()})]
