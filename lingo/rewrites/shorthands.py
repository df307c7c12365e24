"""Overrides that stand for rewrites, such as `--recompute=TransformerLayer`.

Each changes the task's rewrite of its kind if there is one, and adds one otherwise, so
giving a flag again on resuming changes nothing. The value `none` removes it.
"""

import re
from typing import Any

import tensorflow as tf

import lingo.layers  # noqa: F401  Makes the built-in classes known by name.
from lingo import errors
from lingo.config import names, overrides
from lingo.config import params as params_lib
from lingo.rewrites import expand, outline, precision, recompute, replace

_SELECTING: dict[str, tuple[Any, dict[str, Any]]] = {
  '--expand': (expand.Expand, {}),
  '--loop': (outline.Outline, {'loop': True}),
  '--outline': (outline.Outline, {'loop': False}),
  '--recompute': (recompute.Recompute, {}),
  '--recompute_checkpoints': (recompute.RecomputeCheckpoints, {}),
}
# It opens runs and pretrained models, which are known only further down the imports.
_DISTILL = 'lingo.tasks.distillation:Distill'
_PRECISIONS = {
  f'{name}-o{level}': {'dtype': dtype, 'level': level}
  for name, dtype in (('bf16', tf.bfloat16), ('fp16', tf.float16))
  for level in (1, 2)
}


def Apply(task: params_lib.Params, override: overrides.Override) -> None:
  """`override.key` is a flag. That of `--replace` is followed by a space and a selector."""
  flag, _, selector = override.key.partition(' ')
  value = override.value
  if flag in _SELECTING:
    cls, identity = _SELECTING[flag]
    fields = None if value == 'none' else {'select': value}
  elif flag == '--replace':
    cls, identity = replace.Replace, {'select': selector}
    fields = None if value == 'none' else _ReplaceFields(value)
  elif flag == '--precision':
    cls, identity, fields = precision.Precision, {}, _PRECISIONS.get(value.lower())
    if fields is None and value not in ('none', 'float32'):
      raise errors.ConfigError(
        f'--precision takes {", ".join(_PRECISIONS)} or float32; got {value!r}.'
      )
  elif flag == '--teacher':
    cls, identity = names.Resolve(_DISTILL), {}
    fields = None if value == 'none' else cls.TeacherFields(value, task)
  else:
    known = [*_SELECTING, '--replace', '--precision', '--teacher']
    raise errors.ConfigError(f'Unknown override {flag!r}.{errors.Suggest(flag, known)}')
  rewrites = list(task.rewrites)
  same = [
    p
    for p in rewrites
    if p.cls is cls and all(p.Get(k) == v for k, v in identity.items())
  ]
  if fields is None:
    rewrites = [p for p in rewrites if p not in same]
  elif same:
    same[-1].Set(**fields)
  else:
    rewrites.append(cls.Params().Set(**identity, **fields))
  task.rewrites = rewrites


def ParseReplace(text: str) -> params_lib.InstantiableParams:
  """Parses `SELECTOR=CLASS,field=value,...`."""
  selector, _, rest = text.partition('=')
  return replace.Replace.Params().Set(select=selector, **_ReplaceFields(rest))


def _ReplaceFields(text: str) -> dict[str, Any]:
  if not text:
    raise errors.ConfigError('--replace looks like SELECTOR=CLASS[,FIELD=VALUE...].')
  name, *settings = re.split(r',(?=\s*[a-z_][\w.]*=)', text)
  new_class = names.FindConfigurable(name.strip(), '--replace')
  defaults = new_class.Params()
  fields = {
    o.key: params_lib.ParseFor(defaults, o.key, o.value)
    for o in overrides.Collect(settings)
  }
  return {'new_class': new_class, 'fields': fields}
