"""Keeps a second trainer out of a run in an object store, which has no locks.

A trainer creates the next of the numbered objects under `leases/`, and rewrites it every
few seconds. The highest number holds the run. Another trainer takes over only once it
has watched that object stand still, so no two clocks need to agree closely.
"""

import contextlib
import json
import logging
import os
import secrets
import socket
import threading
import time
from typing import Any

from lingo import errors, stores
from lingo.runtime.storage import versioned

FOLDER = 'leases'
FORMAT_VERSION = 1
_RENEWALS = 6  # In the time for which a lease lasts.
_MOST_CLOCK_ERROR = 600

_log = logging.getLogger(__name__)


def _Numbers(url: str) -> list[int]:
  return sorted(int(x) for x in stores.Children(f'{url}/{FOLDER}') if x.isdecimal())


def _Name(url: str, number: int) -> str:
  return f'{url}/{FOLDER}/{number:08d}'


def Current(url: str) -> dict[str, Any]:
  """Returns the newest lease, with its `number`; or nothing if there has been none."""
  while numbers := _Numbers(url):
    name = _Name(url, numbers[-1])
    try:
      found = json.loads(stores.Read(name))
    except FileNotFoundError:  # Another has taken its place.
      continue
    except ValueError:  # A store that writes in place, caught in the middle.
      return {'number': numbers[-1], 'seconds': _Seconds(), 'time': time.time()}
    kinds = {'seconds': int | float, 'time': int | float}
    return versioned.Check(found, FORMAT_VERSION, name, kinds) | {'number': numbers[-1]}
  return {}


def SeemsHeld(lease: dict[str, Any], slack: float = 0) -> bool:
  is_open = lease and not lease.get('released')
  return bool(is_open and time.time() < lease['time'] + lease['seconds'] + slack)


def _Seconds() -> float:
  text = os.environ.get('LINGO_LEASE_SECONDS') or '30'
  with contextlib.suppress(ValueError):
    if 1 <= float(text) <= 86400:
      return float(text)
  raise errors.ConfigError(
    f'LINGO_LEASE_SECONDS must be from 1 to 86400, not {text!r}.'
  )


class Lease:
  """Making one takes it.

  Args:
    url: The run.
    dead: A holder that is known to have ended.

  Attributes:
    holder: Names this one.
    previous: Names the one before.
    is_lost: Whether another trainer is known to have taken over.
  """

  def __init__(self, url: str, dead: str) -> None:
    self._url, self._seconds = url, _Seconds()
    self.holder, self.is_lost = secrets.token_hex(8), False
    before = Current(url)
    self.previous, self._number = before.get('holder'), before.get('number', 0) + 1
    if SeemsHeld(before, _MOST_CLOCK_ERROR) and self.previous != dead:
      self._AwaitEnd(before)
    # A write that is tried again may find its own first attempt.
    with contextlib.suppress(FileExistsError):
      self._Write(only_if_new=True)
    if (now := Current(url)).get('holder') != self.holder:
      raise self._Taken(now)
    for number in _Numbers(url):
      if number < self._number:
        stores.Remove(_Name(url, number))
    self._ended = threading.Event()
    self._thread = threading.Thread(target=self._Renew, name='lingo-lease', daemon=True)
    self._thread.start()

  def _AwaitEnd(self, before: dict[str, Any]) -> None:
    _log.info(
      f'A trainer on {before.get("host")} has the lease of {self._url}. Watching for up to '
      f'{before["seconds"]:g} s whether it is alive.'
    )
    deadline = time.monotonic() + before['seconds']
    while time.monotonic() < deadline:
      time.sleep(min(1, before['seconds'] / _RENEWALS))
      now = Current(self._url)
      if now.get('released') and now['number'] == before['number']:
        return
      if now.get('holder') and now != before:
        raise self._Taken(now)

  def _Taken(self, lease: dict[str, Any]) -> errors.UserError:
    return errors.UserError(
      f'Another trainer is running in {self._url}, as process {lease.get("process")} on '
      f'{lease.get("host")}, and holds its lease. Stop it, or choose another --logdir.'
    )

  def _Write(self, only_if_new: bool = False, released: bool = False) -> None:
    content = {
      'format_version': FORMAT_VERSION,
      'holder': self.holder,
      'host': socket.gethostname(),
      'process': os.getpid(),
      'time': time.time(),
      'seconds': self._seconds,
      'released': released,
    }
    stores.Write(
      _Name(self._url, self._number), json.dumps(content).encode(), only_if_new
    )

  def _Renew(self) -> None:
    while not (self._ended.wait(self._seconds / _RENEWALS) or self.is_lost):
      with contextlib.suppress(errors.UserError, errors.RunError):  # Uploads will say.
        self.Confirm()
        self._Write()

  def Confirm(self) -> None:
    """Asks the store whether this still holds the run."""
    self.is_lost = self.is_lost or max(_Numbers(self._url), default=0) > self._number
    self.Require()

  def Require(self) -> None:
    if self.is_lost:
      raise errors.RunError(
        f'Another trainer has taken over {self._url}, after this one was silent for '
        f'{self._seconds:g} s. This one stops, and uploads nothing more.'
      )

  def Release(self) -> None:
    self._ended.set()
    self._thread.join()
    with contextlib.suppress(errors.UserError, errors.RunError):  # Then it runs out.
      self.Confirm()
      self._Write(released=True)
