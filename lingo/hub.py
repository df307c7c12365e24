"""The files of a Hugging Face model, from a folder or by name from the hub."""

import json
import os
import pathlib
import re
from typing import Any

from lingo import errors

_NAME = re.compile(r'\w[\w.-]*(/\w[\w.-]*)?')


class UnreachableError(errors.DataError):
  """The hub does not answer, and the download cache lacks the file."""


def Folder(source: str) -> pathlib.Path | None:
  """Returns the folder that `source` names, or None if it is a name on the hub."""
  path = pathlib.Path(os.path.abspath(os.path.expanduser(source)))
  if source and path.is_dir():
    return path
  if path.exists() or not _NAME.fullmatch(source):
    raise errors.DataError(
      f'{source!r} is neither a folder with a config.json, nor the name of a model on '
      'the Hugging Face hub, such as distilbert/distilgpt2.'
    )
  return None


def FindFile(source: str, name: str) -> pathlib.Path | None:
  """Returns one of a model's files, downloaded if need be; None if it has none such."""
  if folder := Folder(source):
    return folder / name if (folder / name).is_file() else None
  client = errors.ImportExtra('huggingface_hub', 'pretrained')
  failures = errors.ImportExtra('huggingface_hub.errors', 'pretrained')
  try:
    return pathlib.Path(client.hf_hub_download(source, name))
  except failures.LocalEntryNotFoundError as e:
    raise UnreachableError(
      f'Cannot download {name} of {source}: the hub cannot be reached, or refuses. '
      'Check the name and the network, or give a folder that holds the model.'
    ) from e
  except failures.EntryNotFoundError:
    return None
  except (OSError, ValueError) as e:
    raise errors.DataError(
      f'There is no folder {source}, and the hub does not give a model of that name: '
      + str(e).strip().partition('\n')[0]
    ) from e


def File(source: str, name: str) -> pathlib.Path:
  if not (path := FindFile(source, name)):
    raise errors.DataError(
      f'{source} has no {name}. `save_pretrained` of transformers writes one.'
    )
  return path


def ReadJson(path: pathlib.Path) -> dict[str, Any]:
  try:
    content = json.loads(path.read_bytes())
  except (OSError, ValueError) as e:
    raise errors.DataError(f'{path} cannot be read as JSON: {e}') from None
  if not isinstance(content, dict):
    raise errors.DataError(f'{path} must hold a JSON object.')
  return content
