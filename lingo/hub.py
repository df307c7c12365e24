"""The files of a Hugging Face model, from a folder or by `NAME[@REVISION]` from the hub."""

import errno
import functools
import json
import logging
import os
import pathlib
import re
from typing import Any

from lingo import errors, stores

_NAME = re.compile(r'\w[\w.-]*(/\w[\w.-]*)?(@\w[\w.-]*(/\w[\w.-]*)*)?')
_LOG_IN = 'run `hf auth login`, or put a token in HF_TOKEN'

_log = logging.getLogger(__name__)
_commits: dict[str, str] = {}


class UnreachableError(errors.DataError):
  """The hub does not answer, and the download cache lacks the file."""


def Revisions() -> dict[str, str]:
  """By name on the hub, the commit from which this process reads all of a model's files."""
  return dict(_commits)


def Folder(source: str) -> pathlib.Path | None:
  """Returns the folder that `source` names, or None if it is a name on the hub."""
  if stores.IsUrl(source):
    return _Fetched(stores.Absolute(source))
  path = pathlib.Path(os.path.abspath(os.path.expanduser(source)))
  if source and os.path.isdir(path):
    return path
  if os.path.exists(path) or not _NAME.fullmatch(source):
    _IsFile(path)  # It may be there, in a folder that is closed.
    raise errors.DataError(
      f'{source!r} is neither a folder with a config.json, nor the name of a model on '
      'the Hugging Face hub, such as distilbert/distilgpt2 or distilbert/distilgpt2@main.'
    )
  return None


@functools.cache
def _Fetched(url: str) -> pathlib.Path:
  names = stores.Children(url)
  if not {'config.json', 'adapter_config.json', 'tokenizer.json'} & names.keys():
    raise errors.DataError(f'{url} has no config.json.')
  if stores.UNFINISHED in names:
    raise errors.DataError(f'The upload to {url} has not finished. Export again.')
  return stores.Fetched(url)


def FindFile(source: str, *names: str) -> pathlib.Path | None:
  """Returns the first of these files that a model has, downloaded if need be, or None.

  Without a network, it is the first that the download cache holds.
  """
  folder, unreachable = Folder(source), None
  for name in names:
    try:
      path = folder / name if folder else _Download(source, name)
    except UnreachableError as e:
      unreachable = unreachable or e
      continue
    if path and _IsFile(path):
      return path
  if unreachable:
    raise unreachable
  return None


def _IsFile(path: pathlib.Path) -> bool:
  """Whether there is such a file. One that cannot be read is an error."""
  try:
    with path.open('rb'):
      return True
  except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
    return False
  except OSError as e:
    raise errors.CannotRead(path, e) from None


def _Download(source: str, name: str) -> pathlib.Path | None:
  client = errors.ImportExtra('huggingface_hub', 'pretrained')
  failures = errors.ImportExtra('huggingface_hub.errors', 'pretrained')
  model, _, asked = source.partition('@')
  revision = _commits.get(source, asked or None)
  try:
    path = pathlib.Path(client.hf_hub_download(model, name, revision=revision))
  except failures.LocalEntryNotFoundError as e:
    known = client.try_to_load_from_cache(model, name, revision=revision)
    if known is client._CACHED_NO_EXIST:
      return None
    raise UnreachableError(
      f'Cannot download {name} of {source}: the hub cannot be reached, or refuses. '
      'Check the name and the network, or give a folder that holds the model.'
    ) from e
  except failures.EntryNotFoundError:
    return None
  except failures.GatedRepoError as e:
    raise errors.DataError(
      f'{model} is gated. Ask for access on its page on the Hugging Face hub, then log '
      f'in: {_LOG_IN}.'
    ) from e
  except failures.RevisionNotFoundError as e:
    raise errors.DataError(
      f'{model} has no revision {revision!r}. Give a branch, a tag or a commit.'
    ) from e
  except failures.RepositoryNotFoundError as e:
    raise errors.DataError(
      f'There is no folder {source}, and the hub does not give a model of that name. If '
      f'it is private, log in: {_LOG_IN}.'
    ) from e
  except (OSError, ValueError) as e:
    if isinstance(e, OSError) and e.errno in (
      errno.EACCES,
      errno.EROFS,
      *errors.DISK_FULL,
    ):
      raise errors.CannotWrite("the hub's download cache, in HF_HOME", e) from e
    cause = str(e).strip().partition('\n')[0]
    raise errors.DataError(f'Cannot download {name} of {source}: {cause}') from e
  if source not in _commits:
    # The cache has a folder for each commit.
    _commits[source] = path.parents[name.count('/')].name
    _log.info(f'Using {model}@{_commits[source]}.')
  return path


def File(source: str, name: str) -> pathlib.Path:
  if not (path := FindFile(source, name)):
    raise errors.DataError(
      f'{source} has no {name}. `save_pretrained` of transformers writes one.'
    )
  return path


def ReadText(path: pathlib.Path) -> str:
  try:
    return path.read_text('utf-8-sig')
  except (OSError, ValueError) as e:
    raise errors.DataError(f'{path} cannot be read as text: {e}') from None


def ParseJson(content: str | bytes, origin: object, kind: type = dict) -> Any:
  try:
    value = json.loads(content)
  except (ValueError, RecursionError) as e:
    raise errors.DataError(f'{origin} cannot be read as JSON: {e}') from None
  if not isinstance(value, kind):
    raise errors.DataError(
      f'{origin} must hold a JSON {"object" if kind is dict else "list"}.'
    )
  return value


def ReadJson(path: pathlib.Path, kind: type = dict) -> Any:
  try:
    return ParseJson(path.read_bytes(), path, kind)
  except OSError as e:
    raise errors.DataError(f'{path} cannot be read as JSON: {e}') from None


def OptionalFile(source: str, name: str, is_rare: bool = False) -> pathlib.Path | None:
  """Returns a file that a model need not have. Unless few do, going without is told."""
  try:
    return FindFile(source, name)
  except UnreachableError:
    if not is_rare:
      _TellAbsence(source, name)
    return None


@functools.cache
def _TellAbsence(source: str, name: str) -> None:
  _log.warning(f'Going on without {name} of {source}, which cannot be downloaded.')


def OptionalJson(source: str, name: str) -> dict[str, Any]:
  path = OptionalFile(source, name)
  return ReadJson(path) if path else {}
