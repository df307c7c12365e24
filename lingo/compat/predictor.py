"""`lingvo.core.predictor`."""

import os
import time
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from lingo import errors, runtime
from lingo.compat import _adapting, _refusals

__all__ = ['Predictor']
__getattr__ = _refusals.ForModule(__name__, __all__)


def _Note(**given: Any) -> None:
  if names := [name for name, value in given.items() if value]:
    errors.NoticeOnce(f'Not needed by a Predictor, and so ignored: {", ".join(names)}.')


class Predictor(runtime.Predictor, _adapting.Adapter, adapts=runtime.Predictor):
  """lingo's, with Lingvo's further arguments."""

  def __init__(
    self,
    inference_graph: str | os.PathLike[str],
    subgraph_name: str | None = None,
    checkpoint: Any = None,
    device_type: str = 'gpu',
    tf_master: str = '',
    session_config: Any = None,
    clear_device_placement: bool = False,
    load_graph_def_from_inference_graph: bool = True,
    *,
    trust_code: bool = False,
    xla: bool = True,
  ) -> None:
    if device_type not in ('cpu', 'gpu') or tf_master not in ('', 'local'):
      raise errors.UnsupportedError(
        "A Predictor runs in this process, on 'cpu' or 'gpu'."
      )
    _Note(
      session_config=session_config is not None,
      load_graph_def_from_inference_graph=not load_graph_def_from_inference_graph,
    )
    self._device = '/cpu:0' if device_type == 'cpu' else None
    with tf.device(self._device):
      super().__init__(
        inference_graph, subgraph_name, checkpoint, trust_code=trust_code, xla=xla
      )

  def Run(
    self,
    fetch_keys: str | Iterable[str],
    /,
    subgraph_name: str | None = None,
    *,
    validate_fetches: bool = True,
    session_run_options: Any = None,
    run_metadata: Any = None,
    time_session_run: bool = False,
    **feeds: Any,
  ) -> Any:
    """Without `validate_fetches` an unknown key gives None. Timing adds the seconds."""
    _Note(
      session_run_options=session_run_options is not None,
      run_metadata=run_metadata is not None,
    )
    keys = [fetch_keys] if isinstance(fetch_keys, str) else list(fetch_keys)
    known = self.subgraph_fetch_keys(subgraph_name)
    wanted = [key for key in keys if validate_fetches or key in known]
    start = time.monotonic()
    with tf.device(self._device):
      found = dict(
        zip(wanted, super().Run(wanted, subgraph_name, **feeds), strict=True)
      )
    result = (
      found.get(fetch_keys)
      if isinstance(fetch_keys, str)
      else list(map(found.get, keys))
    )
    return (result, time.monotonic() - start) if time_session_run else result

  def subgraph_feed_shapes(
    self, subgraph_name: str | None
  ) -> dict[str, tf.TensorShape]:
    return {k: x.shape for k, x in self._Signature(subgraph_name).feeds.items()}

  def subgraph_fetch_shapes(
    self, subgraph_name: str | None
  ) -> dict[str, tf.TensorShape]:
    outputs = self._Signature(subgraph_name).function.structured_outputs
    return {k: x.shape for k, x in outputs.items()}

  def subgraph_feed_keys(self, subgraph_name: str | None) -> list[str]:
    return sorted(self.subgraph_feed_shapes(subgraph_name))

  def subgraph_fetch_keys(self, subgraph_name: str | None) -> list[str]:
    return sorted(self.subgraph_fetch_shapes(subgraph_name))
