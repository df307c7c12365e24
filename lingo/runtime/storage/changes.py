"""Finds what differs between a stored run and the one about to continue it."""

import json
import re
from collections.abc import Mapping
from typing import Any

from lingo.config import names, paths
from lingo.core import building

_HARMLESS = re.compile(
  r"""task\.eval\. | .*\bdatadir$ | task\.train\.(
    max_steps | epochs | save_ | summary_ | early_stop | plan | max_nonfinite | input_stall
    | hooks | track | warm_start | init_from_checkpoint_rules)""",
  re.VERBOSE,
)


def Flatten(data: Any, path: str = '') -> dict[str, str]:
  """Returns a short text for each leaf of a stored config, by path."""
  match data:
    case {'params': dict(fields)}:
      children = {paths.Join(path, name): value for name, value in fields.items()}
    case [{'params': _}, *_]:
      children = {f'{path}[{i}]': value for i, value in enumerate(data)}
    case {'import': str(name)}:  # A user's class may move to another module.
      return {path: name.partition(':')[2]}
    case {'named': [_, name]}:
      return {path: name}
    case {'tuple': items}:
      return Flatten(items, path)
    case _:
      return {path: json.dumps(data, ensure_ascii=False)}
  return {
    k: v for item in children.items() for k, v in Flatten(item[1], item[0]).items()
  }


def Differences(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
  """Returns `old -> new` for each key whose values differ."""
  return {
    key: f'{old.get(key, "(absent)")} -> {new.get(key, "(absent)")}'
    for key in sorted(old.keys() | new.keys())
    if old.get(key) != new.get(key)
  }


def ConfigChanges(old: Any, new: Any, scored: list[str]) -> tuple[list[str], list[str]]:
  """Returns lines for the harmless changes, and for those that change the result.

  Args:
    old: A stored config.
    new: Another.
    scored: The data sets that training reads, besides its own.
  """
  differences = Differences(Flatten(old), Flatten(new))
  same_maths = _MathsRewrites(old) == _MathsRewrites(new)

  def IsHarmless(key: str) -> bool:
    if key.startswith('datasets.') and key.split('.')[1] not in scored:
      return True
    return bool(_HARMLESS.match(key)) or (
      key.startswith('task.rewrites') and same_maths
    )

  lines = {key: f'  {key}: {change}' for key, change in differences.items()}
  harmless = [line for key, line in lines.items() if IsHarmless(key)]
  return harmless, [line for key, line in lines.items() if not IsHarmless(key)]


def _MathsRewrites(data: Any) -> list[dict[str, str]]:
  def ChangesMaths(rewrite: Any) -> bool:
    name = rewrite['params']['cls'].get('import', '')
    return (
      not name.startswith('lingo.') or names.Resolve(name).ORDER < building.PLACEMENT
    )

  rewrites = data['params']['task']['params']['rewrites']
  return (
    [Flatten(r) for r in rewrites if ChangesMaths(r)]
    if isinstance(rewrites, list)
    else []
  )
