"""What every request passes first: the key, the limits, and a watch on its client."""

import asyncio
import contextlib
import dataclasses
import hmac
import logging
import time
from typing import Any

import prometheus_client as prometheus
from starlette.datastructures import Headers

from lingo import errors
from lingo.runtime.serving.server.protocol import Refusal

_BODY_SECONDS = 60
_UNCOUNTED = '/health', '/metrics'

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Limits:
  """The flags of `lingo serve` describe these."""

  max_body_bytes: int
  max_prompt_tokens: int | None
  max_output_tokens: int
  max_batch: int
  max_queue: int


class Metrics:
  def __init__(self) -> None:
    own: dict[str, Any] = {
      'namespace': 'lingo',
      'registry': prometheus.CollectorRegistry(),
    }
    self.registry = own['registry']
    prometheus.ProcessCollector(registry=self.registry)

    def New(kind: Any, name: str, meaning: str, *labels: str) -> Any:
      return kind(name, meaning, labels, **own)

    counter, gauge = prometheus.Counter, prometheus.Gauge
    self.requests = New(
      counter, 'requests', 'Requests that have ended.', 'route', 'status'
    )
    self.seconds = New(prometheus.Histogram, 'request_seconds', 'Their times.', 'route')
    self.prompt_tokens = New(counter, 'prompt_tokens', 'Tokens of prompts.')
    self.generated_tokens = New(counter, 'generated_tokens', 'Tokens generated.')
    self.in_flight = New(
      gauge, 'requests_in_flight', 'Requests being answered, or waiting.'
    )
    self.rows = New(gauge, 'rows', 'Texts being generated, or waiting.')
    self.step = New(
      gauge, 'checkpoint_step', 'The step of the weights for new requests.'
    )


def AsRefusal(e: Exception) -> Refusal:
  if isinstance(e, Refusal):
    return e
  if isinstance(e, errors.UserError):
    return Refusal(str(e))
  _log.warning(f'A request failed: {type(e).__name__}: {e}')
  return Refusal("The model failed. The server's log has the cause.", 500)


class Gate:
  """ASGI middleware. `scope['cleanup']` is an ExitStack that ends with the request."""

  def __init__(
    self, app: Any, limits: Limits, key: str | None, metrics: Metrics
  ) -> None:
    self._app, self._limits, self._key, self._metrics = app, limits, key, metrics
    self._routes, self._in_flight = {route.path for route in app.routes}, 0
    metrics.in_flight.set_function(lambda: self._in_flight)

  async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
    status, start = 499, time.monotonic()  # That is, the client left first.

    async def Send(message: Any) -> None:
      nonlocal status
      status = message.get('status', status)
      await send(message)

    with contextlib.ExitStack() as scope['cleanup']:
      try:
        self._Admit(scope)
        if (body := await self._Body(scope, receive)) is not None:
          await self._Answer(scope, body, receive, Send)
      except Refusal as e:
        await e.Response()(scope, receive, Send)
    route = scope['path'] if scope['path'] in self._routes else 'other'
    self._metrics.requests.labels(route, status).inc()
    self._metrics.seconds.labels(route).observe(time.monotonic() - start)

  def _Admit(self, scope: Any) -> None:
    given = Headers(scope=scope).get('authorization', '').encode('latin-1')
    is_locked = self._key and scope['path'] != '/health'
    if is_locked and not hmac.compare_digest(given, f'Bearer {self._key}'.encode()):
      raise Refusal('The key is missing or wrong.', 401, code='invalid_api_key')
    if scope['path'] in _UNCOUNTED:
      return
    if self._in_flight >= self._limits.max_batch + self._limits.max_queue:
      raise Refusal('The queue is full. Try again.', 429, code='queue_full')
    self._in_flight += 1
    scope['cleanup'].callback(self._Leave)

  def _Leave(self) -> None:
    self._in_flight -= 1

  async def _Body(self, scope: Any, receive: Any) -> bytes | None:
    body, most = (
      bytearray(),
      self._limits.max_body_bytes * (scope['path'] not in _UNCOUNTED),
    )
    stated = int(Headers(scope=scope).get('content-length', 0))
    try:
      async with asyncio.timeout(_BODY_SECONDS):
        while max(stated, len(body)) <= most:
          message = await receive()
          if message['type'] == 'http.disconnect':
            return None
          body += message['body']
          if not message.get('more_body') and len(body) <= most:
            return bytes(body)
    except TimeoutError:
      raise Refusal(f'The body took over {_BODY_SECONDS} s to arrive.', 408) from None
    raise Refusal(f'The body is over the limit of {most:,} bytes.', 413)

  async def _Answer(self, scope: Any, body: bytes, receive: Any, send: Any) -> None:
    """Runs the route until it ends, or its client leaves."""
    again: asyncio.Queue[Any] = asyncio.Queue()
    again.put_nowait({'type': 'http.request', 'body': body})
    tasks = [
      *map(asyncio.ensure_future, (self._app(scope, again.get, send), receive()))
    ]
    try:
      await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
      for task in tasks:
        task.cancel()
      await asyncio.gather(*tasks, return_exceptions=True)
