"""Reads, from a partitioned program, what its devices send each other."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

KINDS = (
  'all-reduce',
  'all-gather',
  'reduce-scatter',
  'all-to-all',
  'collective-permute',
)

_COMPUTATION = re.compile(r'^(ENTRY )?%?([\w.-]+) \([^\n]*\{\n(.*?)^\}', re.M | re.S)
_INSTRUCTION = re.compile(r'^\s*(?:ROOT )?\S+ = (.*?) ([a-z-]+)\((.*)$', re.M)
_CALLED = re.compile(
  r'(?:body|calls|to_apply|_computations?)=\{?((?:%[\w.-]+(?:, )?)+)'
)


class Collective(NamedTuple):
  """An exchange among devices in a compiled step.

  Attributes:
    shapes: Of its results on one device.
    bytes: Their size.
    times: How often a step runs it. A branch counts as taken.
    source: The op of the model that it serves.
  """

  kind: str
  shapes: list[tuple[int, ...]]
  bytes: int
  times: int
  source: str


def Find(hlo: str) -> list[Collective]:
  found = list(_COMPUTATION.finditer(hlo))
  bodies = {match[2]: match[3] for match in found}

  turns: dict[str, int] = {}

  def Turns(loop: str) -> int:
    """A loop's limit is a constant of its condition. Its gradient has as many turns."""
    texts = [bodies[re.findall(r'condition=%([\w.-]+)', loop)[0]]]
    texts += [bodies[name] for name in _Called(texts[0])]
    limits = re.findall(r's(?:32|64)\[\] constant\(([1-9]\d*)\)', ''.join(texts))
    name = _Source(loop)
    if limits:
      turns[name] = min(map(int, limits))
    elif name.endswith('_grad') and turns:
      forward = name.removesuffix('_grad')
      return turns[max(turns, key=lambda x: _SharedEnding(x, forward))]
    return turns.get(name, 1)

  def Walk(name: str, times: int) -> Iterator[Collective]:
    for result, kind, rest in _INSTRUCTION.findall(bodies[name]):
      if kind in KINDS:
        yield _Parse(kind, result, rest, times)
      elif kind in ('while', 'call', 'conditional'):
        inner = times * (Turns(rest) if kind == 'while' else 1)
        for called in _Called(rest):
          yield from Walk(called, inner)

  return list(Walk(next(match[2] for match in found if match[1]), 1))


def _Parse(kind: str, result: str, rest: str, times: int) -> Collective:
  arrays = re.findall(r'(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]', result)
  shapes = [tuple(int(n) for n in sizes.split(',') if n) for _, sizes in arrays]
  size = sum(
    math.prod(shape) * int(bits or 8) // 8
    for shape, (bits, _) in zip(shapes, arrays, strict=True)
  )
  return Collective(kind, shapes, size, times, _Source(rest))


def _SharedEnding(a: str, b: str) -> int:
  return max(n for n in range(len(b) + 1) if a.endswith(b[len(b) - n :]))


def _Called(text: str) -> list[str]:
  return re.findall(r'%([\w.-]+)', ' '.join(_CALLED.findall(text)))


def _Source(instruction: str) -> str:
  return ''.join(re.findall(r'op_name="([^"]*)"', instruction)[:1])
