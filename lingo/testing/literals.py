"""A golden number that is written in the test itself."""

import ast
import codecs
import hashlib
import importlib.util
import inspect
import math
import pathlib
import tempfile
import types
from typing import Any

import filelock
import numpy as np

from lingo.testing import updating

# While updating, the value that each call has settled on, by file and line.
_SETTLED: dict[tuple[str, int], float] = {}


def CompareToGoldenSingleFloat(
  testobj: Any, v1: float | None, v2: Any, rtol: float = 1e-5, atol: float = 1e-6
) -> None:
  """Fails unless `v2` is close to the literal `v1`, which --update_goldens rewrites.

  Args:
    testobj: The test case, or None in a plain function.
    v1: The golden. Write None for a new one.
    v2: A number, or an array or tensor that holds one.
    rtol: The tolerance, relative to the golden.
    atol: The absolute tolerance.
  """
  __tracebackhide__ = True
  failure = getattr(testobj, 'failureException', AssertionError)
  if np.size(v2) != 1 or not math.isfinite(value := float(np.asarray(v2).item())):
    raise failure(f'A golden float must be one finite number; got {v2!r}.')

  def Matches(golden: float | None) -> bool:
    return golden is not None and abs(value - golden) <= atol + rtol * abs(golden)

  if not updating.IsUpdating():
    if not Matches(v1):
      known = 'There is no golden' if v1 is None else f'The golden is {v1}'
      raise failure(f'{known}, and the value is {value:.9g}. {updating.HINT}')
    return
  caller = inspect.stack(0)[1].frame
  site = caller.f_code.co_filename, caller.f_lineno
  if site in _SETTLED:
    if not Matches(_SETTLED[site]):
      raise failure(f'One literal cannot be both {_SETTLED[site]} and {value:.9g}.')
  elif v1 is not None and Matches(v1):
    if _FindLiteral(
      caller, _Source(caller)
    ):  # A variable may differ from call to call.
      _SETTLED[site] = v1
  else:
    rounded = next(filter(Matches, (float(f'{value:.{n}g}') for n in range(7, 18))))
    if not _Rewrite(caller, repr(rounded)):
      raise failure(
        f'Cannot write {rounded} at {site[0]}:{site[1]}: the golden must be a number or '
        'None, written in the call, with no other golden on its line.'
      )
    _SETTLED[site] = rounded


def _Source(caller: types.FrameType) -> bytes:
  path = pathlib.Path(caller.f_code.co_filename)
  return path.read_bytes() if path.is_file() else b''


def _FindLiteral(caller: types.FrameType, source: bytes) -> ast.expr | None:
  """Finds the call by its last line, since earlier rewrites move only columns."""
  positions = inspect.getframeinfo(caller, 0).positions
  calls = [
    node
    for node in ast.walk(ast.parse(source))
    if isinstance(node, ast.Call)
    and positions
    and node.end_lineno == positions.end_lineno
    and _IsOurs(node.func, caller)
  ]
  if len(calls) != 1:
    return None
  given = [*calls[0].args[1:2], *(k.value for k in calls[0].keywords if k.arg == 'v1')]
  if not given or given[0].lineno != given[0].end_lineno:
    return None
  unsigned = given[0].operand if isinstance(given[0], ast.UnaryOp) else given[0]
  return given[0] if isinstance(unsigned, ast.Constant) else None


def _IsOurs(function: ast.expr, caller: types.FrameType) -> bool:
  if isinstance(function, ast.Name):
    scope = caller.f_globals | dict(caller.f_locals)
    return scope.get(function.id) is CompareToGoldenSingleFloat
  return getattr(function, 'attr', '') == CompareToGoldenSingleFloat.__name__


def _Rewrite(caller: types.FrameType, text: str) -> bool:
  path = pathlib.Path(caller.f_code.co_filename)
  name = hashlib.sha256(bytes(path.resolve())).hexdigest()[:16]
  # Several workers may be running the tests of one file.
  with filelock.FileLock(pathlib.Path(tempfile.gettempdir(), f'lingo-{name}.lock')):
    source = _Source(caller)
    if not (literal := _FindLiteral(caller, source)):
      return False
    mark = codecs.BOM_UTF8 if source.startswith(codecs.BOM_UTF8) else b''
    lines = source.removeprefix(mark).splitlines(keepends=True)
    line = lines[literal.lineno - 1]
    lines[literal.lineno - 1] = (
      line[: literal.col_offset] + text.encode() + line[literal.end_col_offset :]
    )
    updating.Write(path, mark + b''.join(lines))
  # Bytecode is matched by size and whole seconds, which a rewrite may leave the same.
  cache = pathlib.Path(importlib.util.cache_from_source(str(path))).parent
  for compiled in cache.glob(f'{path.stem}.*.pyc'):
    compiled.unlink(missing_ok=True)
  return True
