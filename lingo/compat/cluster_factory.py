"""`lingvo.core.cluster_factory`."""

import contextlib
import contextvars
from typing import Any

from lingo import errors
from lingo.compat import _refusals
from lingo.core import SetEval, context

__all__ = ['Current', 'ForTestingWorker', 'SetEval']
__getattr__ = _refusals.ForModule(__name__, __all__)

_ENTERED: contextvars.ContextVar[Any] = contextvars.ContextVar('cluster', default=None)


class _Cluster(contextlib.ExitStack):
  """A model sees one device and the whole batch, however `train.plan` then splits them."""

  num_replicas = num_splits_per_client = num_splits_per_replica = 1
  num_devices_per_replica = num_devices_per_split = total_worker_devices = 1
  num_tpu_hosts = tpus_per_replica = task = 0
  in_unit_test = is_executor_tpu = asynchronous = False
  synchronous, mode, input_device = True, 'sync', ''

  def __init__(
    self,
    job: str | None = None,
    add_summary: bool | None = None,
    do_eval: bool | None = None,
  ) -> None:
    super().__init__()
    self._job, self._do_eval, self.add_summary = job, do_eval, add_summary is not False

  def __enter__(self) -> '_Cluster':
    self.callback(_ENTERED.reset, _ENTERED.set(self))
    if self._do_eval is not None:
      self.enter_context(SetEval(self._do_eval))
    return self

  @property
  def do_eval(self) -> bool:
    return context.Current().is_eval

  @property
  def require_sequential_input_order(self) -> bool:
    return self.do_eval

  @property
  def job(self) -> str:
    return self._job or ('evaler' if self.do_eval else 'trainer')

  def WorkerDeviceInModelSplit(self, device_index: int) -> str:
    """No device is named: `lingo.core.Placed` is what places ops."""
    return ''

  def GetPlacer(self, strategy: str | None = None) -> str:
    return ''


def Current() -> _Cluster:
  return _ENTERED.get() or _Cluster()


def ForTestingWorker(
  mode: str | None = None,
  job: str | None = None,
  gpus: int | None = None,
  split_size: int | None = None,
  tpus: int | None = None,
  add_summary: bool | None = None,
  cpus: int | None = None,
  do_eval: bool | None = None,
  num_tpu_hosts: int | None = None,
) -> _Cluster:
  """Returns a cluster to enter with `with`."""
  if max(gpus or 1, cpus or 1, split_size or 1) > 1 or tpus or num_tpu_hosts:
    errors.NoticeOnce(
      'A model sees one device, so the devices of ForTestingWorker are ignored.'
    )
  return _Cluster(job, add_summary, do_eval)
