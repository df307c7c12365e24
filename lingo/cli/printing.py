"""How commands print numbers and users' text."""

import json
import math
from typing import Any


def PrintJson(data: Any) -> None:
  """A number that is not finite is null, as in `metrics.jsonl`."""

  def Strict(x: Any) -> Any:
    if isinstance(x, dict):
      return {key: Strict(value) for key, value in x.items()}
    if isinstance(x, list | tuple):
      return list(map(Strict, x))
    return None if isinstance(x, float) and not math.isfinite(x) else x

  print(json.dumps(Strict(data)), flush=True)


def Printable(text: str, most: int = 200) -> str:
  """Returns users' text as one line that a terminal only shows."""
  shown = ''.join(x if x.isprintable() else repr(x)[1:-1] for x in text[:most])
  return shown + '...' * (len(text) > most)


def Cell(value: Any) -> str:
  return (
    '-' if value is None else f'{value:.5g}' if isinstance(value, float) else str(value)
  )
