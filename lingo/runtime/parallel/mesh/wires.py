"""Connections to the servers of a mesh's processes, which outlast a server's death."""

import contextlib
import socket
import threading
import time

_RETRY_SECONDS = 0.2
# What an HTTP/2 client says first: the preface, and settings that change nothing.
_GREETING = b'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n' + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])

_open: list[socket.socket] = []


def Split(address: str) -> tuple[str, int]:
  host, _, port = address.rpartition(':')
  return host.strip('[]'), int(port)


def Answers(address: str, seconds: float) -> bool:
  """Whether the gRPC server there is alive. A frozen process still accepts connections."""
  try:
    with socket.create_connection(Split(address), seconds) as wire:
      wire.sendall(_GREETING)
      return bool(wire.recv(1))
  except OSError:
    return False


def Relayed(address: str) -> str:
  """Waits for a server. Returns a local address for one connection to it that never ends.

  JAX's client aborts its process when its connection closes. This one only goes silent,
  which leaves time to say what has happened, and to choose the exit status.
  """
  while True:
    with contextlib.suppress(OSError):
      far = socket.create_connection(Split(address), 10)
      break
    time.sleep(_RETRY_SECONDS)
  far.settimeout(None)
  door = socket.create_server(('127.0.0.1', 0))

  def Relay() -> None:
    with door:
      near, _ = door.accept()
    _open.append(near)
    threading.Thread(target=_Copy, args=(near, far), daemon=True).start()
    _Copy(far, near)

  local = f'127.0.0.1:{door.getsockname()[1]}'
  threading.Thread(target=Relay, name='lingo-relay', daemon=True).start()
  return local


def _Copy(source: socket.socket, sink: socket.socket) -> None:
  with contextlib.suppress(OSError):
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while data := source.recv(1 << 16):
      sink.sendall(data)
