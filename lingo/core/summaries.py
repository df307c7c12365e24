"""Pictures, histograms and text for TensorBoard, from inside a layer.

They are side outputs that only a logged step collects, by running its forward pass once
more, so the compiled step carries none of them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from lingo import errors
from lingo.core import context

Writer = Callable[[str, Any, int], object]

_WRITERS = ('scalar', 'histogram', 'image', 'text')


class Summary(NamedTuple):
  name: str
  write: Writer
  value: Any


def AddSummary(name: str, value: Any, kind: str | Writer = 'histogram') -> None:
  """Shows `value` in TensorBoard at logged steps, and for an evaluation's first batch.

  Args:
    name: Its tag, which is put after the path of the running layer.
    value: A tensor or, for a function of one's own, a nest of them.
    kind: 'scalar', 'histogram', 'image' or 'text', as in `tf.summary`; or a function
      `(tag, arrays, step)` that calls those.
  """
  if not callable(kind) and kind not in _WRITERS:
    raise errors.ConfigError(
      f'There is no summary {kind!r}.{errors.Suggest(kind, _WRITERS)}'
    )
  current = context.Current()
  if current.layer is None:
    return
  current.layer._site.build.has_summaries = True
  if current.summaries is None:
    return
  graph, collected = current.summaries
  if tf.compat.v1.get_default_graph() is not graph:
    errors.NoticeOnce(
      f'The summary {name!r} is made inside a loop or branch, so it is left out.'
    )
    return
  tag = base = f'{current.layer.path}/{name}'.lstrip('/')
  while any(summary.name == tag for summary in collected):
    tag = f'{base}_{len(collected)}'
  write = kind if callable(kind) else getattr(tf.summary, kind)
  collected.append(
    Summary(tag, write, tf.nest.map_structure(tf.convert_to_tensor, value))
  )
