"""Writes a task's default subgraph as a LiteRT model of built-in ops."""

import functools
import pathlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import core, errors, model, startup
from lingo.runtime.serving import engines, probe
from lingo.tasks import asr, lm, mt

_SEARCHING = lm.LanguageModel, mt.TranslationModel, asr.WhisperModel


class Converter:
  def __init__(self, task: Any, theta: core.NestedMap) -> None:
    if isinstance(task, _SEARCHING):
      raise errors.ConfigError(
        'LiteRT runs classifiers, taggers, sentence encoders and CTC. For a '
        f'{type(task).__name__}, use --format=ctranslate2.'
      )
    self._task, self._theta = task, theta
    self._subgraph = task.Inference().get('default')
    if not isinstance(self._subgraph, model.Subgraph):
      raise errors.ConfigError(
        'LiteRT needs a `Subgraph` called default. Of several tasks, choose one --task.'
      )

  def Write(self, folder: pathlib.Path, quantize: str | None) -> dict[str, Any]:
    """Returns what the manifest says of it."""
    task, subgraph = self._task, self._subgraph

    def Run(**feeds: tf.Tensor) -> dict[str, tf.Tensor]:
      theta = self._theta.Transform(lambda x: tf.constant(x.numpy()))
      with core.CallContext(is_eval=True, step=0):
        fetches = dict(task.CallWithTheta(theta, subgraph.fn, **feeds))
      if isinstance(task, asr.CtcModel):  # LiteRT has no search. The frontend does one.
        del fetches['ids']
      return fetches

    specs = {k: tf.TensorSpec(x.shape, x.dtype, k) for k, x in subgraph.feeds.items()}
    traced = tf.function(Run, autograph=False).get_concrete_function(**specs)
    plain = tf.function(functools.partial(_Simplified, traced), autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
      [plain.get_concrete_function(**specs)], tf.Module()
    )
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if quantize else []
    try:
      with startup.Muted(1), startup.Muted(2):
        content = converter.convert()
    except Exception as e:  # It raises nothing narrower.
      lacking = sorted(set(re.findall(r"'tf\.(\w+)' op is neither", str(e))))
      cause = f'it lacks the ops {", ".join(lacking)}' if lacking else str(e)[:500]
      raise errors.ConfigError(f'LiteRT cannot run this model: {cause}.') from None
    (folder / engines.LITERT_FILE).write_bytes(content)
    fetches = {k: x.shape.as_list() for k, x in traced.structured_outputs.items()}
    return {'subgraphs': {'default': engines.Describe(specs, **fetches)}}

  def Probe(self, opened: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the run's outputs and the export's."""
    feeds = probe.Feeds(self._task, self._subgraph.feeds)
    ours = probe.Outputs(self._task, self._theta, self._subgraph, feeds)
    theirs = opened['default'](**feeds)
    joined = (np.concatenate([x[k].ravel() for k in ours]) for x in (ours, theirs))
    return next(joined), next(joined)


def _Simplified(function: Any, /, **feeds: tf.Tensor) -> Mapping[str, tf.Tensor]:
  """Calls a copy of `function` in which no slice adds an axis, as `x[None]` does.

  LiteRT takes those only where every size is known.
  """
  graph = function.graph.as_graph_def()
  for node in [x for x in graph.node if x.op == 'StridedSlice']:
    if node.attr['new_axis_mask'].i:
      _SplitSlice(graph, node, function.graph.get_operation_by_name(node.name))
  inputs = tf.nest.flatten(function.structured_input_signature)
  given = {
    x.name: feeds[spec.name] for x, spec in zip(function.inputs, inputs, strict=True)
  }
  outputs = tf.import_graph_def(graph, given, [x.name for x in function.outputs])
  return tf.nest.pack_sequence_as(function.structured_outputs, outputs)


def _SplitSlice(graph: Any, node: Any, op: tf.Operation) -> None:
  """Has the input of a slice gain the new axes first, and the slice take all of each."""
  count, new = op.inputs[1].shape[0], node.attr['new_axis_mask'].i
  rank, source = op.inputs[0].shape.rank + new.bit_count(), node.input[0]
  for i in (i for i in range(count) if new >> i & 1):
    follows_dots = 0 < node.attr['ellipsis_mask'].i < 1 << i
    axis = graph.node.add(name=f'{node.name}/axis_{i}', op='Const')
    axis.attr['dtype'].type = tf.int32.as_datatype_enum
    axis.attr['value'].tensor.CopyFrom(
      tf.make_tensor_proto(i + (rank - count) * follows_dots)
    )
    wider = graph.node.add(name=f'{node.name}/wider_{i}', op='ExpandDims')
    wider.input.extend([source, axis.name])
    wider.attr['T'].CopyFrom(node.attr['T'])
    source = wider.name
  node.input[0], node.attr['new_axis_mask'].i = source, 0
  node.attr['begin_mask'].i |= new
  node.attr['end_mask'].i |= new
