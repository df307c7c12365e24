"""`lingvo.core.summary_utils`."""

from typing import Any

import tensorflow as tf

from lingo import core, errors
from lingo.compat import _refusals, cluster_factory, plot
from lingo.core import context

__all__ = [
  'PlotSequenceFeatures',
  'PrepareSequenceForPlot',
  'SequenceLength',
  'histogram',
  'image',
  'scalar',
  'scalar_v2',
  'text',
]
__getattr__ = _refusals.ForModule(__name__, __all__)


def _Add(kind: Any, name: str, value: Any, **options: Any) -> Any:
  """In a test's own graph it makes TF1's summary op, which `merge_all` finds."""
  if not cluster_factory.Current().add_summary:
    return None
  if (
    context.Current().step is None
    and not tf.compat.v1.executing_eagerly_outside_functions()
  ):
    return getattr(tf.compat.v1.summary, kind)(name, value, **options)
  if context.Current().layer is None:
    errors.NoticeOnce(
      f'The summary {name!r} is made outside any layer, so it is left out.'
    )
  write = getattr(tf.summary, kind)
  core.AddSummary(name, value, lambda tag, x, step: write(tag, x, step, **options))
  return None


def scalar(name: str, tensor: Any) -> Any:
  return _Add('scalar', name, tensor)


def histogram(name: str, values: Any) -> Any:
  return _Add('histogram', name, values)


def image(name: str, tensor: Any, max_outputs: int = 3) -> Any:
  """Floats are scaled into 0 to 1, each picture by its own range."""
  x = tf.convert_to_tensor(tensor)
  if x.dtype.is_floating:
    low, high = (
      reduce(x, [1, 2, 3], keepdims=True) for reduce in (tf.reduce_min, tf.reduce_max)
    )
    x = tf.math.divide_no_nan(x - low, high - low)
  return _Add('image', name, x, max_outputs=max_outputs)


def text(name: str, tensor: Any) -> Any:
  return _Add('text', name, tensor)


scalar_v2 = scalar


def SequenceLength(padding: tf.Tensor) -> tf.Tensor:
  return tf.cast(tf.round(tf.reshape(tf.reduce_sum(1 - padding, 1), [-1])), tf.int32)


def PrepareSequenceForPlot(tensor: tf.Tensor, padding: tf.Tensor, name: str) -> Any:
  """Returns `[B, features, T]`, and the lengths."""
  rows, length = core.GetShape(tensor, 2)
  flat = tf.reshape(tensor, [rows, length, -1])
  return tf.transpose(flat, [0, 2, 1], name=name), SequenceLength(padding)


def PlotSequenceFeatures(plots: Any, name: str, **kwargs: Any) -> None:
  def Draw(fig: Any, axes: Any, data: Any, length: int, **options: Any) -> None:
    plot.AddImage(fig, axes, data[:, :length], **options)

  with plot.MatplotlibFigureSummary(name, figsize=(8, 3.5 * len(plots))) as figure:
    for tensor, lengths in plots:
      title = (
        tensor.name.rpartition('/')[2].partition(':')[0]
        if tf.is_symbolic_tensor(tensor)
        else ''
      )
      figure.AddSubplot([tensor, lengths], Draw, **{'title': title} | kwargs)
