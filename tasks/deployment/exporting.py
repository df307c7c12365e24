"""Writes an export for another engine, and compares its outputs with the run's."""

import logging
import pathlib
from typing import Any

import numpy as np

from lingo import config, errors, fs, stores
from lingo.runtime.run import Run
from lingo.runtime.serving import engines, export, probe
from lingo.runtime.storage import run_directory
from lingo.tasks.deployment import ctranslate2_models, litert

_TOLERANCE = 2e-3  # Of the largest output, or of 1.
_CONVERTERS: dict[str, Any] = {
  'ctranslate2': ctranslate2_models.Converter,
  'litert': litert.Converter,
}

_log = logging.getLogger(__name__)


def Export(
  logdir: fs.PathLike,
  out: fs.PathLike,
  engine: str,
  *,
  checkpoint: run_directory.Choice = 'latest',
  quantize: str | None = None,
) -> pathlib.Path:
  """Writes the export whole or not at all. It replaces only an earlier one.

  Args:
    logdir: The run.
    out: The folder to write.
    engine: `ctranslate2` or `litert`.
    checkpoint: `latest`, `best`, a step or a path.
    quantize: `int8`, or None for float32.
  """
  return Write(Run(logdir), out, engine, checkpoint, quantize)


def Write(
  run: Run,
  out: fs.PathLike,
  engine: str,
  checkpoint: run_directory.Choice,
  quantize: str | None,
) -> pathlib.Path:
  if engine not in _CONVERTERS or quantize not in (None, 'int8'):
    raise errors.ConfigError(
      f'The engine is {" or ".join(_CONVERTERS)}, and quantize is int8 or None; got '
      f'{engine!r} and {quantize!r}.'
    )
  target = stores.Target(out, export.MANIFEST)
  with config.UseAssets(run.directory.assets):
    position = run.LoadForUse(checkpoint)
    task, theta = probe.InFloat32(position.model.task, position.model.EvalValues())
    converter = _CONVERTERS[engine](task, theta)
    with export.Drafting(run, position, target, export.ENGINE_VERSION) as (
      draft,
      manifest,
    ):
      # float32 comes first in any case: rounding would hide a layer that is left out.
      for precision in dict.fromkeys([None, quantize]):
        about = {'name': engine, 'quantize': precision} | converter.Write(
          draft, precision
        )
        ours, theirs = converter.Probe(
          engines.Open(draft, about, task.FrontendParams())
        )
        gap, size = float(np.abs(ours - theirs).max()), float(np.abs(ours).max())
        if not gap <= (np.inf if precision else _TOLERANCE * max(1, size)):
          raise errors.RunError(
            f"In {engine}, the outputs differ from the run's by {gap:.2g}, so nothing is "
            'exported. Does the model have a layer of your own, or weights that are not '
            'finite?'
          )
        _log.info(
          f"In {precision or 'float32'}, the outputs are within {gap:.1e} of the run's, "
          f'of which the largest is {size:.3g}.'
        )
      manifest |= {'engine': about, 'subgraphs': list(about['subgraphs'])}
      manifest['largest_difference'] = gap
  return target
