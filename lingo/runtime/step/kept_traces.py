"""Keeps traced functions beside the compiled steps, so that a run starts again quickly.

Only a model with an `identity` has them. A trace that had any effect besides its graph,
such as a notice, is not kept.
"""

import contextlib
import functools
import hashlib
import json
import logging
import os
import pathlib
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import cache, config, startup
from lingo.config import names, stored
from lingo.core import building, stored_functions, tf_internals
from lingo.runtime.state import live_model

_PARTS = 'notes.json', 'outputs.pb', 'functions.pb'

Traced = tuple[Any, Any]  # A function, and JSON data about it.


def Get(model: live_model.LiveModel, what: Any, trace: Callable[[], Traced]) -> Traced:
  """Returns what `trace` does, or did. `what` tells the model's functions apart.

  A new trace also runs in its stored form, so that XLA's cache knows it next time.
  """
  folder = cache.CompiledSteps()
  modules = (type(layer).__module__ for layer in model.task.Layers())
  if not (model.identity and folder and all(map(names.IsBuiltIn, modules))):
    return trace()
  variables = model.variables.Leaves()
  handles, key = [x.handle for x in variables.values()], _Key(model, what)
  file = folder / f'{key}.trace'
  try:
    with zipfile.ZipFile(file) as archive:
      parts = [archive.read(name) for name in _PARTS]
  except (OSError, EOFError, KeyError, zipfile.BadZipFile, zlib.error):
    with _Listening() as said:
      traced = trace()
    is_quiet = not (said or building.BuildOf(model.task).has_summaries)
    if not (is_quiet and (parts := _Serialized(*traced, handles))):
      return traced
    with contextlib.suppress(OSError), zipfile.ZipFile(file, 'w') as archive:
      for name, part in zip(_PARTS, parts, strict=True):
        archive.writestr(name, part)
  name, places, notes = json.loads(parts[0])
  library = tf.compat.v1.GraphDef.FromString(parts[2]).library.function
  outputs, captured = tf_internals.DecodeSpecs(parts[1]), [handles[i] for i in places]
  return stored_functions.StoredFunction(name, library, outputs, captured, key), notes


def _Key(model: live_model.LiveModel, what: Any) -> str:
  task = model.stage.task.Copy()
  task.train.max_steps = 0
  variables = model.variables.Leaves().items()
  facts = [
    what,
    model.identity,
    stored.ToJson(task),
    model.stage.start,
    # Some come from elsewhere than the config, as a teacher's do.
    [_OwnFields(layer.params) for layer in model.task.Layers()],
    [(key, x.shape, x.dtype, x.device) for key, x in variables],
    tf.config.get_visible_devices(),
    sorted(item for item in os.environ.items() if item[0].startswith('TF_')),
    np.__version__,
    _Source(),
  ]
  return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _OwnFields(p: config.Params) -> list[Any]:
  return [
    stored.ToJson(x) for _, x in p.IterParams() if not isinstance(x, config.Params)
  ]


@functools.cache
def _Source() -> str:
  """A digest of lingo's code. In a checkout, the tasks lie beside the package."""
  root, digest = pathlib.Path(cache.__file__).parent, hashlib.sha256()
  for folder in [root] if (root / 'tasks').is_dir() else [root, root.parent / 'tasks']:
    for file in sorted(folder.rglob('*.py')):
      digest.update(file.read_bytes())
      if file.stat().st_ctime > startup.BEGAN:  # It may not be what was imported.
        digest.update(os.urandom(16))
  return digest.hexdigest()


def _Serialized(function: Any, notes: Any, handles: list[tf.Tensor]) -> list[bytes]:
  """Returns nothing for a function that needs more of this process than the variables."""
  known = {id(handle): i for i, handle in enumerate(handles)}
  places = [known.get(id(x)) for x in function.captured_inputs]
  outputs = function.structured_outputs
  graph = tf.compat.v1.GraphDef()
  graph.library.function.extend(tf_internals.Definitions(function))
  ops = {node.op for f in graph.library.function for node in f.node_def}
  is_whole = None not in places and not any('PyFunc' in op for op in ops)
  if not (is_whole and all(map(tf.is_tensor, tf.nest.flatten(outputs)))):
    return []
  return [
    json.dumps([function.name.decode(), places, notes]).encode(),
    tf_internals.EncodeSpecs(outputs),
    graph.SerializeToString(),
  ]


@contextlib.contextmanager
def _Listening() -> Iterator[list[logging.LogRecord]]:
  """Yields a list of what lingo logs in the block."""
  said: list[logging.LogRecord] = []
  handler, logger = logging.Handler(), logging.getLogger('lingo')
  handler.emit = said.append  # type: ignore[method-assign, assignment]
  logger.addHandler(handler)
  try:
    yield said
  finally:
    logger.removeHandler(handler)
