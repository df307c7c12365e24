"""Exports: a SavedModel of stock ops, its vocabulary, and `export.json`."""

import contextlib
import dataclasses
import logging
import os
import pathlib
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from lingo import config, core, errors, fs, stores
from lingo.config import names, stored
from lingo.core import graphs, tf_internals
from lingo.runtime.run import Position, Run
from lingo.runtime.serving import engines, own_code, saved_model, signatures
from lingo.runtime.state import live_model
from lingo.runtime.storage import assets, run_directory, versioned
from lingo.text import host_calls

FORMAT_VERSION = 1
ENGINE_VERSION = 2  # It has `engine` in the place of a SavedModel.
MANIFEST = 'export.json'

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def Drafting(
  run: Run, position: Position, target: fs.PathLike, version: int
) -> Iterator[tuple[pathlib.Path, dict[str, Any]]]:
  """Yields a folder and its manifest to fill, and then publishes all or nothing."""
  manifest: dict[str, Any] = {
    'experiment': run.info.experiment.rpartition(os.sep)[2],
    'step': position.step,
    'versions': run_directory.Versions(),
  }
  with stores.Publishing(target, MANIFEST) as draft:
    (draft / 'assets').mkdir(parents=True)
    for name in assets.Digests(run.directory.assets):
      (draft / 'assets' / name).parent.mkdir(parents=True, exist_ok=True)
      (draft / 'assets' / name).write_bytes((run.directory.assets / name).read_bytes())
    yield draft, manifest
    manifest['assets'] = assets.Digests(draft / 'assets')
    manifest |= own_code.Write(position.model.task.FrontendParams(), draft)
    versioned.WriteJson(draft / MANIFEST, version, manifest)


def Write(run: Run, position: Position, out: fs.PathLike) -> pathlib.Path:
  """Writes a SavedModel."""
  target = stores.Target(out, MANIFEST)
  model = run.Build(position.model.stage.Plain())
  values = position.model.EvalValues()
  variables = {path: tf.Variable(x, trainable=False) for path, x in values.items()}
  with host_calls.Recording() as calls:
    traced = _Trace(model, variables)
    if len(needed := _ThoseRead(traced, variables)) < len(variables):
      variables, traced = needed, _Trace(model, needed)
    functions = {name: traced[name].function for name in traced}
  calls = _CallsMade(functions, calls)
  module = tf.Module()
  module.weights = list(variables.values())
  functions.setdefault('serving_default', signatures.Choose(traced, None).function)
  with Drafting(run, position, target, FORMAT_VERSION) as (draft, manifest):
    manifest |= {'subgraphs': list(traced), 'weights': list(variables)}
    manifest |= {'host_calls': calls} if calls else {}
    with config.UseAssets(
      draft / 'assets'
    ):  # An input of Lingvo's keeps no copy in the run.
      for params, *_ in calls.values():
        stored.FromJson(params).Instantiate().Fit(tuple, run.info.datadir)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with tf_internals.AsOsErrors():
      tf.saved_model.save(module, str(draft), functions, options)
  return target


def _Trace(
  model: live_model.LiveModel, variables: Mapping[str, tf.Variable]
) -> signatures.Signatures:
  """A weight that has no variable must be one that nothing reads."""

  def Value(path: str, weight: core.Weight) -> tf.Tensor:
    if path in variables:
      return tf.convert_to_tensor(variables[path])
    return tf.broadcast_to(
      tf.zeros([], weight.dtype), tf.constant(weight.shape, tf.int64)
    )

  return signatures.Signatures(
    model, lambda: {k: Value(k, w) for k, w in model.weights.items()}
  )


def _CallsMade(functions: Mapping[str, Any], known: dict[str, Any]) -> dict[str, Any]:
  """Returns those of the tokenizers' calls that the subgraphs make, and tells of any other."""
  made: dict[str, Any] = {}
  for name, function in functions.items():
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(x for f in graph.library.function for x in f.node_def)]
    tokens = {x.attr['token'].s.decode() for x in nodes if 'PyFunc' in x.op}
    made |= {token: known[token] for token in tokens & known.keys()}
    if tokens - known.keys():
      _log.warning(
        f'The subgraph {name} calls a Python function, which an export cannot hold. It '
        'will fail in any other process.'
      )
    elif tokens:
      _log.info(
        f"The subgraph {name} tokenises in Python, so only lingo's Predictor runs it."
      )
  return made


def _ThoseRead(
  traced: signatures.Signatures, variables: dict[str, tf.Variable]
) -> dict[str, tf.Variable]:
  handles = set()
  for graph in (signature.function.graph for signature in traced.values()):
    reached = _Needed(graph)
    handles |= {
      id(outside) for outside, inside in graph.captures if inside.op in reached
    }
  return {path: v for path, v in variables.items() if id(v.handle) in handles}


def _Needed(graph: tf.Graph) -> set[tf.Operation]:
  """The ops behind a function's results and effects. Reading a variable is no effect."""

  def Inputs(op: tf.Operation) -> list[tf.Tensor]:
    body = (
      tf_internals.FunctionGraph(op) if op.type.endswith('PartitionedCall') else None
    )
    if body is None:
      return list(op.inputs)
    inside = _Needed(body)
    return [
      x for x, arg in zip(op.inputs, body.inputs, strict=True) if arg.op in inside
    ]

  ops = graph.get_operations()
  effects = (op for op in ops if op.op_def.is_stateful and op.type != 'ReadVariableOp')
  return graphs.Upstream([*(x.op for x in graph.outputs), *effects], inputs=Inputs)


@dataclasses.dataclass
class Export:
  """An export that has been loaded."""

  signatures: Mapping[str, signatures.Signature]
  variables: dict[str, tf.Variable] | None
  frontend: config.InstantiableParams | errors.ConfigError | None
  step: int


def Read(folder: pathlib.Path, trust_code: bool) -> Export:
  manifest = versioned.ReadJson(
    folder / MANIFEST,
    ENGINE_VERSION,
    subgraphs=list[str],
    frontend=dict | None,
    assets=dict[str, str] | None,
    engine=dict | None,
  )
  assets.Require(manifest.get('assets') or {}, folder / 'assets', folder)
  with stored.BlamingTheFile(folder / MANIFEST):
    frontend, step = own_code.Read(manifest, folder, trust_code), manifest['step']
    with config.UseAssets(folder / 'assets'):
      resolve = names.Resolve if trust_code else own_code.ResolveBuiltIn
      host_calls.Restore(manifest.get('host_calls', {}), resolve)
    if engine := manifest.get('engine'):
      return Export(engines.Open(folder, engine, frontend), None, frontend, step)
  versioned.Check(manifest, FORMAT_VERSION, folder / MANIFEST, {'weights': list[str]})
  try:
    model = saved_model.SavedModel(folder, manifest['subgraphs'])
    variables = dict(zip(manifest['weights'], model.weights, strict=True))
  except (
    OSError,
    ValueError,
    LookupError,
    tf_internals.DecodeError,
    errors.DataError,
  ) as e:
    raise errors.DataError(
      f'Cannot load the export {folder}: {e}'.split('\n')[0]
    ) from None
  return Export(model, variables, frontend, step)
