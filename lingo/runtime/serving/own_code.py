"""A frontend in an export: its config, and a copy of any code of the user's that it needs."""

import filecmp
import functools
import inspect
import json
import logging
import os
import pathlib
import shutil
import sys
from typing import Any

from lingo import config, errors
from lingo.config import names, sources, stored

_FOLDER = 'code'

_log = logging.getLogger(__name__)


def Write(
  params: config.InstantiableParams | None, export: pathlib.Path
) -> dict[str, Any]:
  """Returns the entries of `export.json`."""
  data = json.loads(json.dumps(stored.ToJson(params)))
  try:
    stored.FromJson(data, ResolveBuiltIn)
    return {'frontend': data}
  except errors.ConfigError:
    pass
  try:
    stored.FromJson(data)
  except errors.ConfigError as e:
    _log.warning(f'The export has no text interface. {e}')
    return {'frontend': None}
  files = {}
  for module, file in _WithImports(stored.UserSources(data)).items():
    name = module.replace('.', '/') + (
      '/__init__.py' if file.stem == '__init__' else '.py'
    )
    (export / _FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, export / _FOLDER / name)
    files[module] = name
  _log.info(
    'The text interface is your own code, so predicting from this export takes '
    f'--trust_code. It has a copy of: {errors.Listed([*files.values()]) or "nothing"}.'
  )
  return {'frontend': None, 'own_frontend': data, 'code': files}


def _WithImports(files: dict[str, str]) -> dict[str, pathlib.Path]:
  """Adds the modules of the same project that these use. Installed ones are left out."""
  roots = [
    pathlib.Path(file).parents[sources.FileName(name, pathlib.Path(file)).count('/')]
    for name, file in files.items()
  ]
  return {
    name: file
    for name, file in sources.OwnFiles(files).items()
    if any(map(file.is_relative_to, roots)) and 'site-packages' not in file.parts
  }


def Read(manifest: dict[str, Any], export: pathlib.Path, trust_code: bool) -> Any:
  """Returns the frontend's Params; or, if that takes trust, the error to raise on use."""
  if not (own := manifest.get('own_frontend')):
    return stored.FromJson(manifest.get('frontend'), ResolveBuiltIn)
  folder = export.absolute() / _FOLDER
  if not trust_code:
    return errors.ConfigError(
      f'The text interface of {export} is code of its own, in {folder}. If you trust '
      'that, give --trust_code, or trust_code=True.'
    )
  files = {module: str(folder / name) for module, name in manifest['code'].items()}
  for module, file in files.items():
    loaded = getattr(sys.modules.get(module), '__file__', None)
    is_other = loaded and module != '__main__' and os.path.isfile(loaded)
    if is_other and not filecmp.cmp(str(loaded), file, shallow=False):
      return errors.ConfigError(
        f'{export} needs its own {module}, but this process has imported another, {loaded}.'
      )
  return stored.FromJson(own, functools.partial(sources.ResolveWith, files))


def ResolveBuiltIn(object_id: str) -> Any:
  """Imports one of lingo's configurable classes, and nothing else."""
  found = names.Resolve(object_id) if object_id.startswith('lingo.') else None
  if not (inspect.isclass(found) and issubclass(found, config.Configurable)):
    raise errors.ConfigError(
      f"An export may name only lingo's classes, not {object_id}, unless you give --trust_code."
    )
  return found
