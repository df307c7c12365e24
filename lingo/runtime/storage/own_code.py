"""A run's copy of its user's source files, and how those have changed since."""

import dataclasses
import difflib
import itertools
import pathlib
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from typing import Any

from lingo import errors, fs
from lingo.config import sources
from lingo.runtime.storage import run_directory

_MOST_DIFF_LINES = 200


@dataclasses.dataclass(frozen=True)
class Code:
  """Source files, by their names in the copy.

  Attributes:
    paths: Where each was imported from.
    texts: The content of those that exist.
  """

  paths: dict[str, str]
  texts: dict[str, bytes]

  @classmethod
  def Saved(cls, directory: run_directory.RunDirectory) -> 'Code | None':
    """Returns None for a run that began before runs kept a copy."""
    if (paths := directory.ReadInfo().code.get('files')) is None:
      return None
    for name in paths:
      if name.startswith('/') or '..' in name.split('/'):
        raise errors.DataError(
          f'The run.json of {directory.path} is damaged: {name!r}.'
        )
    return cls(paths, _Read({name: directory.code / name for name in paths}))

  @classmethod
  def Current(cls, modules: Iterable[str], saved: 'Code | None') -> 'Code':
    """Returns what these modules use, and the files of `saved` as they now are."""
    files = sources.OwnFiles(modules)
    found = {sources.FileName(k, file): str(file) for k, file in files.items()}
    paths = (saved.paths if saved else {}) | found
    return cls(paths, _Read(paths))

  def Diff(
    self, new: 'Code', labels: tuple[str, str] = ('saved', 'now'), lone: bool = False
  ) -> str:
    """Returns a unified diff of the files that both have; nothing if they are the same.

    With `lone`, it has the others too, paired in order, since they may have been renamed.
    """
    pairs = [(name, name) for name in sorted(self.texts.keys() & new.texts.keys())]
    if lone:
      ours, theirs = self.texts.keys(), new.texts.keys()
      pairs += itertools.zip_longest(
        sorted(ours - theirs), sorted(theirs - ours), fillvalue=''
      )
    lines: list[str] = []
    for first, second in pairs:
      a, b = self._Lines(first), new._Lines(second)
      names = f'{labels[0]}/{first}', f'{labels[1]}/{second}'
      lines += difflib.unified_diff(a, b, *names, lineterm='')
    return '\n'.join(lines)

  def _Lines(self, name: str) -> list[str]:
    return self.texts.get(name, b'').decode(errors='replace').splitlines()

  def Write(self, directory: run_directory.RunDirectory) -> dict[str, Any]:
    """Makes the copy, and returns the `code` of run.json. A lost file's copy stays."""
    for name, text in self.texts.items():
      copy = directory.code / name
      if not (copy.is_file() and copy.read_bytes() == text):
        with fs.Publishing(copy) as draft:
          draft.write_bytes(text)
    return {'files': self.paths} | _Commit([self.paths[name] for name in self.texts])


def Shortened(diff: str) -> str:
  lines = diff.splitlines()
  more = len(lines) - _MOST_DIFF_LINES
  return '\n'.join(
    lines[:_MOST_DIFF_LINES] + [f'... and {more} more lines'] * (more > 0)
  )


def _Read(paths: Mapping[str, fs.PathLike]) -> dict[str, bytes]:
  files = {name: pathlib.Path(path) for name, path in paths.items()}
  return {name: file.read_bytes() for name, file in files.items() if file.is_file()}


def _Commit(files: list[str]) -> dict[str, Any]:
  """Returns the commit of the repository around the first file, if there is one."""
  if not (files and shutil.which('git')):
    return {}
  folder = pathlib.Path(files[0]).parent

  def Git(*args: str) -> str:
    command = ['git', '--no-optional-locks', '-C', str(folder), *args]
    done = subprocess.run(command, capture_output=True, text=True, errors='replace')
    return '' if done.returncode else done.stdout.strip()

  if not (commit := Git('rev-parse', '--verify', 'HEAD')):
    return {}
  top = Git('rev-parse', '--show-toplevel')
  inside = [x for x in files if pathlib.Path(x).resolve().is_relative_to(top)]
  return {'commit': commit, 'dirty': bool(Git('status', '--porcelain', '--', *inside))}
