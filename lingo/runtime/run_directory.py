"""The files that describe a run. docs/run-directory.md gives the format."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import os
import platform
from collections.abc import Iterator
from typing import Any

import filelock
import tensorflow as tf

from lingo import config, errors
from lingo.config import sources, stored
from lingo.runtime import files

FORMAT_VERSION = 1


@dataclasses.dataclass
class RunInfo:
  """The content of `run.json`."""

  experiment: str = ''
  overrides: list[str] = dataclasses.field(default_factory=list)
  datadir: str = ''
  data: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
  assets: dict[str, str] = dataclasses.field(default_factory=dict)
  sources: dict[str, str] = dataclasses.field(default_factory=dict)
  plan: dict[str, Any] = dataclasses.field(default_factory=dict)
  versions: dict[str, str] = dataclasses.field(default_factory=dict)


class RunDirectory:
  def __init__(self, path: str | os.PathLike[str]) -> None:
    self.path = files.LocalPath(path, 'The log directory')
    if any(p.is_file() for p in (self.path, *self.path.parents)):
      raise errors.ConfigError(
        f'The log directory {self.path} is, or is inside, a file.'
      )
    self.assets = self.path / 'assets'
    self.train = self.path / 'train'
    self.metrics = self.path / 'metrics.jsonl'
    self._info = self.path / 'run.json'
    self._config = self.path / 'control' / 'config.json'

  @property
  def exists(self) -> bool:
    return self._info.exists()

  @property
  def is_locked(self) -> bool:
    try:
      with filelock.FileLock(self.path / '.lock', timeout=0):
        return False
    except filelock.Timeout:
      return True

  def _Require(self) -> None:
    if not self.exists:
      raise errors.ConfigError(
        f'{self.path} holds no run (there is no run.json). Check the path, or start one '
        'with `lingo train --model=NAME --logdir=DIR`.'
      )

  def ReadInfo(self) -> RunInfo:
    self._Require()
    data = files.ReadJson(self._info, FORMAT_VERSION)
    names = [field.name for field in dataclasses.fields(RunInfo)]
    return RunInfo(**{name: data[name] for name in names if name in data})

  def ReadStoredConfig(self) -> Any:
    """Returns the config as JSON data, and imports nothing."""
    self._Require()
    return files.ReadJson(self._config, FORMAT_VERSION, 'config')['config']

  def ReadConfig(self) -> config.Params:
    """Returns the config. This imports the users' code that it names."""
    resolve = functools.partial(sources.ResolveWith, self.ReadInfo().sources)
    return stored.FromJson(self.ReadStoredConfig(), resolve)

  def Write(self, experiment: config.Params, info: RunInfo) -> None:
    data = stored.ToJson(experiment)
    info.sources |= stored.UserSources(data)
    files.WriteJson(self._config, FORMAT_VERSION, {'config': data})
    self.WriteText('params.txt', experiment.ToText())
    self.WriteInfo(info)

  def WriteInfo(self, info: RunInfo) -> None:
    info.versions = Versions()
    files.WriteJson(self._info, FORMAT_VERSION, dataclasses.asdict(info))

  def WriteText(self, name: str, text: str) -> None:
    files.WriteAtomically(self._config.with_name(name), text)

  @contextlib.contextmanager
  def Locked(self) -> Iterator[None]:
    """Keeps other trainers out. The system frees the lock when its process dies."""
    lock = filelock.FileLock(self.path / '.lock')
    try:
      self.path.mkdir(parents=True, exist_ok=True)
      lock.acquire(timeout=0)
    except filelock.Timeout:
      raise errors.UserError(
        f'Another trainer is running in {self.path} and holds its lock. Stop it, or '
        'choose another --logdir.'
      ) from None
    except OSError as e:
      raise errors.UserError(f'Cannot write to {self.path}: {e.strerror}.') from None
    try:
      yield
    finally:
      lock.release()


def Versions() -> dict[str, str]:
  return {
    'lingo': importlib.metadata.version('lingo-tf'),
    'python': platform.python_version(),
    'tensorflow': tf.__version__,
  }
