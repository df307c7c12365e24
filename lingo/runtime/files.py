"""Writes that survive a crash, and versioned JSON files."""

import json
import os
import pathlib
from typing import Any

from lingo import errors


def LocalPath(path: str | os.PathLike[str], what: str) -> pathlib.Path:
  text = os.fspath(path)
  if not text or '://' in text:
    raise errors.ConfigError(
      f'{what} must be a local path, not {text!r}. Mount remote storage as a folder.'
    )
  return pathlib.Path(os.path.abspath(os.path.expanduser(text)))


def Flush(path: pathlib.Path) -> None:
  """Waits until a file, or a folder's list of names, is on the disk."""
  descriptor = os.open(path, os.O_RDONLY)
  try:
    os.fsync(descriptor)
  finally:
    os.close(descriptor)


def WriteAtomically(path: pathlib.Path, text: str) -> None:
  """Leaves either the old file or the whole new one."""
  path.parent.mkdir(parents=True, exist_ok=True)
  partial = path.with_name(f'.partial-{os.getpid()}-{path.name}')
  try:
    partial.write_text(text, encoding='utf-8', errors='backslashreplace')
    Flush(partial)
    partial.replace(path)
  except OSError as e:
    e.filename = e.filename or str(
      path
    )  # A failed write, unlike an open, names no file.
    raise
  finally:
    partial.unlink(missing_ok=True)
  Flush(path.parent)


def WriteJson(path: pathlib.Path, version: int, data: dict[str, Any]) -> None:
  WriteAtomically(path, json.dumps({'format_version': version} | data, indent=1) + '\n')


def ReadJson(path: pathlib.Path, version: int, *required: str) -> dict[str, Any]:
  """Reads what `WriteJson` wrote with this `version` or an earlier one."""
  try:
    data = json.loads(path.read_bytes())
  except (OSError, ValueError) as e:
    raise errors.DataError(f'Cannot read {path}: {e}') from None
  CheckVersion(data, version, path)
  for key in required:
    if key not in data:
      raise errors.DataError(f'{path} is damaged: it has no {key!r}.')
  return data


def CheckVersion(data: Any, version: int, source: object) -> None:
  found = data.get('format_version') if isinstance(data, dict) else None
  if not isinstance(found, int):
    raise errors.DataError(f'{source} has no format version: lingo did not write it.')
  if found > version:
    raise errors.UserError(
      f'{source} has format version {found}, and this lingo reads up to {version}. '
      'Upgrade lingo.'
    )
