"""Runs the server until a signal, and swaps in new checkpoints meanwhile."""

import gc
import ipaddress
import logging
import signal
import socket
import threading
from collections.abc import Callable
from typing import Any

import uvicorn

from lingo import errors, startup
from lingo.runtime.serving.server import routes, worker
from lingo.runtime.storage import checkpoints, run_directory

_POLL_SECONDS = 1.0

_log = logging.getLogger(__name__)


def Bind(host: str, port: int, has_key: bool) -> socket.socket:
  """Takes the address, which refuses connections until the model is ready."""
  bound = socket.socket(socket.AF_INET6 if ':' in host else socket.AF_INET)
  try:
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    bound.bind((host, port))
  except (OSError, OverflowError) as e:
    bound.close()
    raise errors.ConfigError(f'Cannot listen on {host}, port {port}: {e}') from None
  if not (has_key or ipaddress.ip_address(bound.getsockname()[0]).is_loopback):
    _log.warning(f'Anyone who reaches {host} can use the model. Set LINGO_API_KEY.')
  return bound


def Serve(service: routes.Service, bound: socket.socket, key: str | None) -> None:
  """Returns after SIGTERM or Ctrl-C, once every request in flight has its answer."""
  settings = uvicorn.Config(
    service.App(key), lifespan='off', ws='none', log_level='warning'
  )
  server = uvicorn.Server(settings)
  for number in signal.SIGTERM, signal.SIGINT:  # uvicorn ends by raising it again.
    signal.signal(number, server.handle_exit)
  service.worker.thread.start()
  bound.listen()
  host, port = bound.getsockname()[:2]
  _log.info(
    f'Serving {service.name} at http://{f"[{host}]" if ":" in host else host}:{port}'
  )
  server.run([bound])
  service.worker.Submit(None)
  service.worker.thread.join()


class Follower(threading.Thread):
  """While its block runs, loads the newest checkpoint of a run beside the old one."""

  def __init__(
    self,
    service: routes.Service,
    directory: run_directory.RunDirectory,
    load: Callable[[int], worker.Served],
  ) -> None:
    super().__init__(daemon=True)
    self._service, self._directory, self._load = service, directory, load
    self._ended = threading.Event()

  def __enter__(self) -> None:
    self.start()

  def __exit__(self, *error: Any) -> None:
    self._ended.set()
    self.join()

  def run(self) -> None:
    """Two models take turns, since TensorFlow never frees all that it has compiled."""
    service, spare = self._service, None
    tried = service.served.step
    while not self._ended.wait(_POLL_SECONDS):
      try:
        self._directory.Refresh()
        newest = max(checkpoints.Steps(self._directory.train), default=0)
        if newest <= tried or (spare and spare.users):
          continue
        tried, idle, spare = newest, spare, None
        fresh = idle if idle and idle.predictor._Refill(newest) else self._load(newest)
        spare, service.served = service.served, fresh
        _log.info(f'Now serving step {newest}.')
      except Exception as e:  # The old weights go on serving.
        _log.warning(f'Still serving step {service.served.step}. {e}')
      gc.collect()
      startup.ReleaseMemory()
