"""`Predictor`: runs a trained model, from an export or a run directory."""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import errors, fs
from lingo.core import loading
from lingo.runtime import run as run_lib
from lingo.runtime.serving import export, signatures
from lingo.runtime.state import saved
from lingo.runtime.storage import assets, run_directory


class Predictor:
  """Safe to call from several threads, `Load` included.

  Opening a run directory imports the users' code that its config names. Opening an
  export imports none.
  """

  def __init__(
    self,
    inference_graph: str | os.PathLike[str],
    subgraph_name: str | None = None,
    checkpoint: run_directory.Choice | None = None,
  ) -> None:
    """Opens the export or run directory `inference_graph`.

    Args:
      inference_graph: The folder.
      subgraph_name: The subgraph that `Run` calls. Default: `default`, or the first.
      checkpoint: See `Load`. Default: the export's weights, or the run's latest.
    """
    folder = fs.LocalPath(inference_graph, 'An export or run directory')
    self._assets = folder / 'assets'
    self._subgraph_name = subgraph_name
    self._idle, self._running, self._loading = threading.Condition(), 0, 0
    self._signatures: Mapping[str, signatures.Signature]
    self._run: run_lib.Run | None = None
    if (folder / export.MANIFEST).is_file():
      self._export = export.Read(folder)
      self._signatures, self._frontend = self._export.signatures, self._export.frontend
      if checkpoint is not None:
        self.Load(checkpoint)
    else:
      self._run = run_lib.Run(folder)
      self.Load('latest' if checkpoint is None else checkpoint)

  def Load(self, checkpoint: run_directory.Choice) -> None:
    """Swaps the weights for those of a checkpoint.

    That is the path of a checkpoint or run; or, when a run directory was opened,
    `latest`, `best` or a step. Calls in flight finish with the old weights.
    """
    if self._run:
      model = self._run.LoadForUse(checkpoint).model
      self._frontend = model.task.FrontendParams()
      self._signatures = signatures.Signatures(model, model.EvalValues)
      return
    found, variables = (
      run_directory.OpenCheckpoint(str(checkpoint)),
      self._export.variables,
    )
    lazy = loading.Match(
      variables, saved.StateOf(found).ExactWeights(averaged=True), checkpoint
    )
    assets.Require(assets.TrainedWith(found), self._assets, checkpoint)
    values = {path: tf.convert_to_tensor(x) for path, x in lazy.items()}
    with self._idle:
      self._loading += 1
      self._idle.wait_for(lambda: not self._running)
      for path, variable in variables.items():
        variable.assign(tf.cast(values[path], variable.dtype))
      self._loading -= 1
      self._idle.notify_all()

  def Run(
    self,
    fetch_keys: str | Sequence[str],
    /,
    subgraph_name: str | None = None,
    **feeds: Any,
  ) -> Any:
    """Returns one array for one key, or a list of arrays for a list of keys."""
    keys = [fetch_keys] if isinstance(fetch_keys, str) else list(fetch_keys)
    known = self._Signature(subgraph_name).function.structured_outputs
    for key in set(keys) - known.keys():
      raise signatures.UnknownNameError(
        f'There is no fetch {key!r}.{errors.Suggest(key, known)}'
      )
    fetches = self._Call(subgraph_name, **feeds)
    return (
      fetches[fetch_keys] if isinstance(fetch_keys, str) else [fetches[k] for k in keys]
    )

  def Predict(self, text: str | Iterable[str], **options: Any) -> Any:
    """Returns the result for one line, or a list of results for many.

    `options` are the flags of `lingo predict`, such as `temperature` or `beam_size`.
    """
    results = list(self.Stream([text] if isinstance(text, str) else text, **options))
    return results[0] if isinstance(text, str) else results

  def Stream(self, lines: Iterable[str], **options: Any) -> Iterator[str]:
    """Like `Predict`, but reads lines and yields results a window at a time."""
    frontend = signatures.MakeFrontend(self._frontend, self._assets, options)
    return frontend.Predict(self._Call, lines)

  @property
  def subgraphs(self) -> list[str]:
    return list(self._signatures)

  @property
  def feed_shapes(self) -> dict[str, tf.TensorShape]:
    return {name: spec.shape for name, spec in self._Signature().feeds.items()}

  @property
  def fetch_shapes(self) -> dict[str, tf.TensorShape]:
    return {
      k: x.shape for k, x in self._Signature().function.structured_outputs.items()
    }

  @property
  def feed_keys(self) -> list[str]:
    return sorted(self.feed_shapes)

  @property
  def fetch_keys(self) -> list[str]:
    return sorted(self.fetch_shapes)

  def _Signature(self, name: str | None = None) -> signatures.Signature:
    return signatures.Choose(self._signatures, name or self._subgraph_name)

  def _Call(self, name: str | None, /, **feeds: Any) -> dict[str, np.ndarray]:
    with self._Reading():
      return self._Signature(name)(**feeds)

  @contextlib.contextmanager
  def _Reading(self) -> Iterator[None]:
    with self._idle:
      self._idle.wait_for(lambda: not self._loading)
      self._running += 1
    try:
      yield
    finally:
      with self._idle:
        self._running -= 1
        self._idle.notify_all()
