"""Paths into nested values, such as `a.b[0].c` and `a['k'].c`."""

import re
from typing import NamedTuple

from lingo import errors

_STEP = re.compile(
  r"""(?:^|\.)(?P<field>[^.\[\]]+)
    | \[(?P<index>-?\d+)\]
    | \[(?P<quote>['"]?)(?P<key>.*?)(?P=quote)\]""",
  re.VERBOSE,
)


class Step(NamedTuple):
  """One step of a path: `.key`, or `[key]` when `bracketed`."""

  key: str | int
  bracketed: bool


def Split(path: str) -> list[Step]:
  steps: list[Step] = []
  position = 0
  while position < len(path) or not steps:
    match = _STEP.match(path, position)
    if not match:
      raise errors.ConfigError(f'{path!r} is not a path like a.b[0].c')
    if match['field']:
      steps.append(Step(match['field'], False))
    else:
      steps.append(Step(int(match['index']) if match['index'] else match['key'], True))
    position = match.end()
  return steps


def Join(prefix: str, name: str) -> str:
  return f'{prefix}.{name}' if prefix and name else prefix or name
