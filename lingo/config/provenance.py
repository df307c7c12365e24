"""Explains a config: who set a value, and what differs from the defaults."""

import inspect
import linecache
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lingo import errors
from lingo.config import fields, overrides, paths, text
from lingo.config import params as params_lib

_LONGEST_CALL = 12  # Lines.


def Changed(
  p: params_lib.Params, default: Any = None, path: str = ''
) -> dict[str, Any]:
  """Returns the leaves of `p` that are not what its classes' `Params()` give."""
  found: dict[str, Any] = {}
  if 'cls' in p and getattr(default, 'cls', None) is not p.cls:
    found[paths.Join(path, 'cls')] = p.cls
    default = p.cls.Params() if hasattr(p.cls, 'Params') else None
  for name, field in params_lib.FieldsOf(p).items():
    here = paths.Join(path, name)
    is_known = isinstance(default, params_lib.Params) and name in default
    usual = default.Get(name) if is_known else field.default
    if isinstance(field.value, params_lib.Params):
      found |= Changed(field.value, usual if is_known else None, here)
    elif items := params_lib.Children(here, field.value):
      for item_path, item in items:
        found |= Changed(item, None, item_path)
    elif text.Format(field.value) != text.Format(usual):
      found[here] = field.value
  return dict(sorted(found.items()))


def ExplainField(
  root: params_lib.Params,
  path: str,
  built: Iterable[tuple[str, params_lib.Params]],
  flags: Sequence[overrides.Override],
) -> dict[str, Any]:
  """Returns a field's help, default and value, and each assignment to it in order.

  Args:
    root: An experiment's config.
    path: A field in it, or in one of `built`.
    built: The path and finished config of each layer, parents first.
    flags: The overrides that were applied.
  """
  built = list(built)
  everywhere = dict(params_lib.AllFields(root))
  for prefix, finished in built:
    everywhere = dict(params_lib.AllFields(finished, prefix)) | everywhere
  if path not in everywhere:
    same_name = [p for p in everywhere if p.endswith(f'.{path}')]
    hint = errors.Suggest(path, same_name or everywhere, 3 if same_name else 0)
    raise errors.ConfigError(f'There is no field {path!r}.{hint}')
  field = everywhere[path]
  # A parent fills in a copy of its template, and copies keep the field's path.
  copies = [f for _, p in built for _, f in params_lib.AllFields(p) if f.path == path]
  events: list[dict[str, str]] = []
  for holder_path, holder in everywhere.items():
    if path.startswith((f'{holder_path}.', f'{holder_path}[')) and '.' in holder_path:
      events += [
        _Event(holder, o, flags) | {'field': holder_path} for o in holder.history[1:]
      ]
  for copy in field, *copies:
    events += [_Event(copy, origin, flags) for origin in copy.history[1:]]
  return {
    'path': path,
    'value': _Short(field.value),
    'help': field.help,
    'default': _Short(field.default),
    'defined': f'{_Shown(field.history[0].file)}:{field.history[0].line}',
    'set': list({tuple(e.values()): e for e in events}.values()),
  }


def ExplainAttribute(
  experiment: type, name: str, flags: Sequence[overrides.Override]
) -> dict[str, Any]:
  """The same as `ExplainField`, for an upper-case attribute of an experiment."""
  events = [
    {'value': _Short(vars(cls)[name]), 'where': where, 'by': cls.__name__}
    for cls in reversed(experiment.__mro__)
    if name in vars(cls)
    for where in _LineOf(cls, name)
  ]
  if not events:
    known = [n for n in dir(experiment) if n.isupper()]
    raise errors.ConfigError(
      f'There is no attribute {name}.{errors.Suggest(name, known)}'
    )
  events += [
    {'value': f.value, 'where': f'the flag {f}'} for f in flags if f.key == name
  ]
  first, *later = events
  return {
    'path': name,
    'value': events[-1]['value'],
    'help': f'An attribute of the experiment {first["by"]}.',
    'default': first['value'],
    'defined': first['where'],
    'set': later,
  }


def _Event(
  field: fields.Field, origin: fields.Origin, flags: Sequence[overrides.Override]
) -> dict[str, str]:
  event = {'value': _Short(origin.value)}
  if origin.flag:
    return event | {'where': f'the flag {origin.flag}'}
  # Python reports the first line of a call. Find that of the keyword.
  lines = range(origin.line, origin.line + _LONGEST_CALL)
  assigns = re.compile(rf'\b{field.name}\s*=')
  line = next(
    (n for n in lines if assigns.search(linecache.getline(origin.file, n))), origin.line
  )
  event['where'] = f'{_Shown(origin.file)}:{line}'
  expression = assigns.split(linecache.getline(origin.file, line))[-1].split(',')[0]
  if origin.builder:
    event['by'] = f'its parent {origin.builder.name}'
    if source := fields.Source(field.name, origin):
      event['by'] += f', from {source.path or source.name}'
  elif attribute := re.search(r'self\.([A-Z][A-Z0-9_]*)\b', expression):
    given = [f'the flag {f}' for f in flags if f.key == attribute[1]]
    event['by'] = given[-1] if given else attribute[1]
  return event


def _LineOf(cls: type, name: str) -> Iterator[str]:
  try:
    lines, first = inspect.getsourcelines(cls)
  except (OSError, TypeError):
    yield cls.__module__
    return
  offset = next(
    (i for i, line in enumerate(lines) if line.strip().startswith(f'{name} ')), 0
  )
  yield f'{_Shown(inspect.getfile(cls))}:{first + offset}'


def _Short(value: Any) -> str:
  if isinstance(value, params_lib.Params):
    return f'{value.cls.__name__}.Params()' if 'cls' in value else 'Params'
  if params_lib.Children('', value):
    return f'{len(value)} Params'
  return text.Format(value)


def _Shown(file: str) -> str:
  return file.removeprefix(os.getcwd() + os.sep)
