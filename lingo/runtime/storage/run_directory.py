"""The files that describe a run. docs/run-directory.md gives the format."""

import contextlib
import dataclasses
import fcntl
import functools
import importlib.metadata
import os
import pathlib
import platform
import re
import secrets
import shutil
import time
import typing
from collections.abc import Iterator
from typing import Any

import filelock
import tensorflow as tf

from lingo import config, errors, fs, stores
from lingo.config import sources, stored
from lingo.runtime.storage import checkpoints, history, lease, mirror, versioned

FORMAT_VERSION = 1
_REFRESH_SECONDS = 3

# 'latest', 'best', a step, or the path of a checkpoint.
Choice = str | int | os.PathLike[str]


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
  id: str = ''
  devices: str = ''
  revisions: dict[str, str] = dataclasses.field(default_factory=dict)
  parent: dict[str, Any] = dataclasses.field(default_factory=dict)
  changes: list[dict[str, Any]] = dataclasses.field(default_factory=list)
  code: dict[str, Any] = dataclasses.field(default_factory=dict)


class RunDirectory:
  """The files of one run.

  Attributes:
    path: The folder; for a run at a URL, its working copy.
    name: What users call it: that folder, or the URL.
  """

  def __init__(self, path: str | os.PathLike[str]) -> None:
    is_url = stores.IsUrl(path)
    self.path = (
      mirror.At(str(path)).path if is_url else fs.LocalPath(path, 'The log directory')
    )
    found = mirror.Around(self.path)
    self._mirror = found if found and found.path == self.path else None
    self.name = self._mirror.url if self._mirror else str(self.path)
    if any(p.is_file() for p in (self.path, *self.path.parents)):
      raise errors.ConfigError(
        f'The log directory {self.path} is, or is inside, a file.'
      )
    self.assets = self.path / 'assets'
    self.code = self.path / 'code'
    self.train = self.path / 'train'
    self.metrics = self.path / history.FILE
    self._earlier = self.path / 'earlier'
    self._info = self.path / 'run.json'
    self._config = self.path / 'control' / 'config.json'
    self._refresh_at = 0.0
    if is_url:
      self.Refresh()

  def Refresh(self) -> None:
    """Takes in what a trainer on another machine has uploaded, now and then."""
    if (
      self._mirror and not self._is_locked_here and time.monotonic() >= self._refresh_at
    ):
      self._mirror.Pull()
      self._refresh_at = time.monotonic() + _REFRESH_SECONDS

  def RequireLease(self) -> None:
    if self._mirror:
      self._mirror.RequireLease()

  def Adding(self, folder: str) -> contextlib.AbstractContextManager[None]:
    """A block that writes results in a folder of the run, without its lock."""
    return self._mirror.Adding(folder) if self._mirror else contextlib.nullcontext()

  def Share(self, scratch: pathlib.Path, is_chief: bool) -> None:
    """Brings each process's files in `scratch` to the chief, who calls this last."""
    if self._mirror and is_chief:
      self._mirror.ReceiveParts(scratch)
    elif self._mirror and not self._is_locked_here:
      self._mirror.SendParts(scratch)

  @property
  def exists(self) -> bool:
    return self._info.exists()

  @property
  def is_locked(self) -> bool:
    return self._is_locked_here or bool(
      self._mirror and lease.SeemsHeld(lease.Current(self.name))
    )

  @property
  def _is_locked_here(self) -> bool:
    with contextlib.suppress(FileNotFoundError), (self.path / '.lock').open() as file:
      try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
      except BlockingIOError:
        return True
    return False

  def Await(self, seconds: float, step: int | None = None, id: str = '') -> None:
    """Waits while a shared file system does not yet show the run, or that checkpoint."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
      self.Refresh()
      with contextlib.suppress(OSError, errors.UserError):
        os.listdir(self.path.parent)  # NFS then forgets that it has found nothing.
        os.listdir(self.path)
        info = self.ReadInfo()
        is_current = info.plan and id in ('', info.id)
        if is_current and step in (None, *checkpoints.Steps(self.train)):
          return
      time.sleep(0.5)
    self._Require()

  def _Require(self) -> None:
    if not self.exists:
      raise errors.ConfigError(
        f'{self.name} holds no run (there is no run.json). Check the path, or start one '
        'with `lingo train --model=NAME --logdir=DIR`.'
      )

  def ReadInfo(self) -> RunInfo:
    self._Require()
    kinds = {k: kind | None for k, kind in typing.get_type_hints(RunInfo).items()}
    data = versioned.ReadJson(self._info, FORMAT_VERSION, **kinds)
    return RunInfo(**{name: data[name] for name in kinds if data.get(name) is not None})

  def ReadStoredConfig(self) -> Any:
    """Returns the config as JSON data, and imports nothing."""
    self._Require()
    data = versioned.ReadJson(self._config, FORMAT_VERSION, config=dict)['config']
    match data:
      case {'params': {'task': {'params': {'train': dict(), 'eval': dict()}}}}:
        return data
    raise errors.DataError(f'{self._config} is damaged: it holds no task.')

  def ReadConfig(self) -> config.Params:
    """Returns the config. This imports the users' code that it names."""
    resolve = functools.partial(sources.ResolveWith, self.ReadInfo().sources)
    with stored.BlamingTheFile(self._config):
      return stored.FromJson(self.ReadStoredConfig(), resolve)

  def ReadCompletedConfig(self, like: config.Params) -> Any:
    """Returns it as JSON data, with the fields that lingo has gained since.

    If it cannot be loaded, those are the fields that `like` has and it lacks.
    """
    try:
      return stored.ToJson(self.ReadConfig())
    except errors.ConfigError:
      return stored.Completed(self.ReadStoredConfig(), like)

  def CopyDescription(self, to: 'RunDirectory') -> None:
    """Copies the config, the assets and the user's code."""
    folders = self._config.parent, self.assets, self.code
    for folder in filter(pathlib.Path.is_dir, folders):
      for file in filter(pathlib.Path.is_file, folder.rglob('*')):
        (copy := to.path / file.relative_to(self.path)).parent.mkdir(
          parents=True, exist_ok=True
        )
        shutil.copyfile(file, copy)

  def Earlier(self) -> dict[int, 'RunDirectory']:
    """Returns the descriptions that the run has had, by the last step under each."""
    steps = sorted(int(x.name) for x in self._earlier.glob('*') if x.name.isdecimal())
    return {step: RunDirectory(self._earlier / str(step)) for step in steps}

  def KeepAsEarlier(self, step: int) -> None:
    """Keeps the description of the steps up to `step`, before it is changed."""
    if step and not any(last >= step for last in self.Earlier()):
      with fs.Publishing(self._earlier / str(step)) as folder:
        self.CopyDescription(RunDirectory(folder))
        shutil.copyfile(self._info, folder / self._info.name)

  def RewindEarlier(self, step: int) -> None:
    """Forgets how the steps after `step` were taken, since they will be taken again."""
    for last, old in self.Earlier().items():
      if last > step:
        if step and step not in self.Earlier():
          old.path.rename(self._earlier / str(step))
        else:
          shutil.rmtree(old.path)

  def ReadRanking(self) -> history.Ranking:
    """Returns what makes a checkpoint the best, and imports nothing."""
    data = self.ReadStoredConfig()['params']
    p = data['task']['params']['eval']['params']
    listed = stored.FromJson(p['datasets'])
    known = ['train', *data['datasets']['params']]
    return history.Ranking.Of(p['best_metric'], p['best_is_highest'], listed, known)

  def OpenCheckpoint(
    self, choice: Choice = 'latest', ranking: history.Ranking | None = None
  ) -> checkpoints.Checkpoint:
    steps, text = checkpoints.Steps(self.train), str(choice)
    if text == 'best':
      ranking = ranking or self.ReadRanking()
      scores = ranking.Scores(history.ReadRecords(self.metrics))
      if not (scored := [step for step in steps if step in scores]):
        raise errors.ConfigError(
          f'No checkpoint is known to be best: none has a {ranking.metric!r} score on '
          f'{ranking.dataset!r}. See task.eval.interval_steps, or choose latest or a step.'
        )
      text = str(min(scored, key=scores.__getitem__))
    if text == 'latest':
      return _Newest(self.train)
    if text.isdecimal() and int(text) in steps:
      return checkpoints.Open(checkpoints.Prefix(self.train, int(text)))
    places = (text, f'{text}.index', text.rpartition('@')[0])
    if not text.isdecimal() and (
      stores.IsUrl(text) or any(map(os.path.exists, places))
    ):
      return OpenCheckpoint(text)
    raise errors.ConfigError(
      f'There is no checkpoint {text!r}. Choose latest, best, the path of one, or a '
      f'step: {", ".join(map(str, steps)) or "none is saved yet"}.'
    )

  def Write(self, experiment: config.Params, info: RunInfo) -> None:
    data = stored.ToJson(experiment)
    info.sources |= stored.UserSources(data)
    versioned.WriteJson(self._config, FORMAT_VERSION, {'config': data})
    self.WriteText('params.txt', experiment.ToText())
    self.WriteInfo(info)

  def WriteInfo(self, info: RunInfo) -> None:
    info.versions, info.id = Versions(), info.id or secrets.token_hex(8)
    versioned.WriteJson(self._info, FORMAT_VERSION, dataclasses.asdict(info))

  def WriteText(self, name: str, text: str) -> None:
    fs.WriteText(self._config.with_name(name), text)

  @contextlib.contextmanager
  def Locked(self) -> Iterator[None]:
    """Keeps other trainers out. The system frees the lock when its process dies."""
    lock = filelock.FileLock(self.path / '.lock')
    try:
      self.path.mkdir(parents=True, exist_ok=True)
      lock.acquire(timeout=0.5)  # `is_locked` takes it for a moment.
    except filelock.Timeout:
      raise errors.UserError(
        f'Another trainer is running in {self.name} and holds its lock. Stop it, or '
        'choose another --logdir.'
      ) from None
    except OSError as e:
      raise errors.UserError(f'Cannot write to {self.path}: {e.strerror}.') from None
    try:
      with self._mirror.Leading() if self._mirror else contextlib.nullcontext():
        yield
    finally:
      lock.release()


def _Localized(source: fs.PathLike) -> fs.PathLike:
  """Returns where the run or checkpoint at a URL can be read here."""
  if not stores.IsUrl(source):
    return source
  url = stores.Absolute(source)
  in_run = re.fullmatch(r'(.+?)(@\d+|@best|@latest|/train(/ckpt-\d+(\.index)?)?)', url)
  for run, rest in [(url, ''), *([in_run.group(1, 2)] if in_run else [])]:
    if stores.IsFile(f'{run}/run.json'):
      return f'{RunDirectory(run).path}{rest}'
  if not (names := stores.Children(url)):
    return stores.WithPrefix(url.removesuffix('.index'))
  if not (indices := [x for x in names if re.fullmatch(r'ckpt-\d+\.index', x)]):
    raise errors.DataError(f'There is no run or checkpoint in {url}.')
  return stores.WithPrefix(f'{url}/{indices[-1].removesuffix(".index")}')


def SplitRun(source: fs.PathLike) -> tuple[pathlib.Path, str]:
  """Splits `RUN@STEP`, where STEP may be `best`. Without one, it is `latest`."""
  whole = fs.LocalPath(_Localized(source), 'A run or checkpoint')
  found = (
    None if whole.exists() else re.fullmatch(r'(.+)@(\d+|best|latest)', str(whole))
  )
  return (pathlib.Path(found[1]), found[2]) if found else (whole, 'latest')


def OpenCheckpoint(source: fs.PathLike) -> checkpoints.Checkpoint:
  """Opens a checkpoint by its prefix, as `RUN@STEP`, or as the newest in a folder."""
  path, choice = SplitRun(source := _Localized(source))
  if (path / 'train').is_dir():
    return RunDirectory(path).OpenCheckpoint(choice)
  if path.is_dir():
    return _Newest(path)
  return checkpoints.Open(str(fs.LocalPath(source, '')).removesuffix('.index'))


def _Newest(folder: pathlib.Path) -> checkpoints.Checkpoint:
  if (found := checkpoints.Latest(folder, lambda checkpoint: checkpoint)) is None:
    raise errors.DataError(f'There is no checkpoint in {folder}.')
  return found


def Versions() -> dict[str, str]:
  return {
    'lingo': importlib.metadata.version('lingo-tf'),
    'python': platform.python_version(),
    'tensorflow': tf.__version__,
    'jax': importlib.metadata.version('jax'),
  }
