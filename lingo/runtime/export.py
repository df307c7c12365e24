"""Exports: a SavedModel of stock ops, its vocabulary, and `export.json`."""

import dataclasses
import json
import logging
import os
import pathlib
import shutil
import tempfile
from typing import Any

import tensorflow as tf

from lingo import config, errors
from lingo.config import names, stored
from lingo.core import arrays
from lingo.runtime import files, run_directory, signatures
from lingo.runtime.run import Position, Run

FORMAT_VERSION = 1
MANIFEST = 'export.json'

_log = logging.getLogger(__name__)


def Write(run: Run, position: Position, out: str | os.PathLike[str]) -> pathlib.Path:
  """Writes the export whole or not at all. It replaces only an earlier export."""
  target = files.LocalPath(out, 'The export folder')
  is_occupied = any(target.iterdir()) if target.is_dir() else target.exists()
  if is_occupied and not (target / MANIFEST).is_file():
    raise errors.ConfigError(
      f'{target} exists and is not an export. Choose another --out.'
    )
  model = run.Build(position.model.stage.Plain())
  values = position.model.EvalValues()
  module = tf.Module()
  module.weights = [tf.Variable(x, trainable=False) for x in values.values()]
  variables = dict(zip(values, module.weights, strict=True))
  traced = signatures.Signatures(
    model, lambda: {path: tf.convert_to_tensor(v) for path, v in variables.items()}
  )
  functions = {name: traced[name].function for name in traced}
  functions.setdefault('serving_default', signatures.Choose(traced, None).function)
  manifest = {
    'experiment': run.info.experiment.rpartition(os.sep)[2],
    'step': position.step,
    'versions': run_directory.Versions(),
    'subgraphs': list(traced),
    'weights': list(values),
    'frontend': _StoredFrontend(model.task.FrontendParams()),
  }
  try:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix='.partial-', dir=target.parent) as scratch:
      draft = pathlib.Path(scratch, 'export')
      options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
      tf.saved_model.save(module, str(draft), functions, options)
      if run.directory.assets.is_dir():
        shutil.copytree(run.directory.assets, draft / 'assets', dirs_exist_ok=True)
      files.WriteJson(draft / MANIFEST, FORMAT_VERSION, manifest)
      if target.exists():
        target.rename(draft.with_name('replaced'))
      draft.rename(target)
  except OSError as e:
    raise errors.UserError(f'Cannot write {target}: {e.strerror}.') from None
  return target


def _StoredFrontend(params: config.InstantiableParams | None) -> Any:
  data = stored.ToJson(params)
  try:
    stored.FromJson(json.loads(json.dumps(data)), _ResolveBuiltIn)
  except errors.ConfigError:
    _log.warning(
      "The text interface needs your own code, and an export imports none. This one's "
      'subgraphs work; for text in and text out, open the run directory.'
    )
    return None
  return data


def _ResolveBuiltIn(object_id: str) -> Any:
  """Imports one of lingo's configurable classes, and nothing else."""
  found = names.Resolve(object_id) if object_id.startswith('lingo.') else None
  if not (isinstance(found, type) and issubclass(found, config.Configurable)):
    raise errors.ConfigError(
      f"An export may name only lingo's classes, not {object_id}."
    )
  return found


@dataclasses.dataclass
class Export:
  """An export that has been loaded. `module` keeps the variables alive."""

  module: Any
  signatures: dict[str, signatures.Signature]
  variables: dict[str, tf.Variable]
  frontend: config.InstantiableParams | None


def Read(folder: pathlib.Path) -> Export:
  manifest = files.ReadJson(
    folder / MANIFEST, FORMAT_VERSION, 'subgraphs', 'weights', 'frontend'
  )
  frontend = stored.FromJson(manifest['frontend'], _ResolveBuiltIn)
  try:
    with arrays.WithoutWildcards(folder) as plain:
      module = tf.saved_model.load(plain)
    functions = {name: module.signatures[name] for name in manifest['subgraphs']}
  except (
    OSError,
    ValueError,
    KeyError,
    RuntimeError,
    IndexError,
    tf.errors.OpError,
  ) as e:
    raise errors.DataError(
      f'The export {folder} is damaged: {e}'.split('\n')[0]
    ) from None
  return Export(
    module,
    {
      k: signatures.Signature(f, f.structured_input_signature[1])
      for k, f in functions.items()
    },
    dict(zip(manifest['weights'], module.weights, strict=True)),
    frontend,
  )
