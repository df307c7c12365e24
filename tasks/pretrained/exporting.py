"""Writes a run's model as transformers' `from_pretrained` loads it, and checks that."""

import json
import logging
import pathlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, core, errors, fs, hub, layers, stores, text
from lingo.rewrites import lora
from lingo.runtime.run import Run
from lingo.runtime.serving import probe
from lingo.runtime.storage import run_directory, versioned
from lingo.tasks import lm
from lingo.tasks.pretrained import adapters, fitting, importing, mapping, tensors
from lingo.text import chat, hugging_face, tokenizer_json

FORMAT_VERSION = 1
MANIFEST = 'lingo_export.json'
_TOLERANCE = 1e-3
_PROBE_TEXT = 'The quick brown fox, aged 42,  jumps.\n  Naïve café: </s> <|endoftext|>'
_PLAIN_TOKENIZER = {
  'tokenizer_class': 'PreTrainedTokenizerFast',
  'clean_up_tokenization_spaces': False,
}

_log = logging.getLogger(__name__)


def Export(
  logdir: fs.PathLike,
  out: fs.PathLike,
  *,
  checkpoint: run_directory.Choice = 'latest',
  adapter: bool = False,
) -> pathlib.Path:
  """Writes the export whole or not at all. It replaces only an earlier one.

  Args:
    logdir: The run.
    out: The folder to write.
    checkpoint: `latest`, `best`, a step or a path.
    adapter: Whether to write LoRA's weights as a PEFT adapter, and not merge them.
  """
  target, run = stores.Target(out, MANIFEST), Run(logdir)
  with config.UseAssets(run.directory.assets):
    fitting.Find(run.Build(run.stages[-1].Plain()).task)  # Before any weight is read.
    position = run.LoadForUse(checkpoint)
    task, values = position.model.task, position.model.EvalValues()
    fit, origin = fitting.Find(task), fitting.Origin(task)
  if (
    adapter
    and origin
    and str(target) in (origin.source, str(hub.Folder(origin.source)))
  ):
    raise errors.ConfigError(f'The adapter needs {target}. Choose another --out.')
  with stores.Publishing(target, MANIFEST) as draft:
    draft.mkdir()
    files = _TextFiles(task, fit)
    if adapter:
      adapters.Write(draft, task, fit, values)
    else:
      files['config.json'] = _Config(task, fit, _WriteWeights(draft, task, fit, values))
    for name, content in files.items():
      (draft / name).parent.mkdir(exist_ok=True)
      is_text = isinstance(content, str)
      shown = content if is_text else json.dumps(content, indent=2) + '\n'
      (draft / name).write_text(shown, encoding='utf-8')
    if not adapter:  # Whose tokenizer is its base model's.
      _CheckTokenizer(draft, task.input_generator.tokenizer)
    with config.UseAssets(run.directory.assets):
      ours = _Probe(*probe.InFloat32(task, values))
      theirs = _Probe(*(_ReadAdapter if adapter else _ReadModel)(draft, task, fit))
    gap = _Compare(ours, theirs)
    about = {'model_type': fit.family.MODEL_TYPE, 'step': position.step}
    about |= {'largest_difference': gap, 'versions': run_directory.Versions()}
    versioned.WriteJson(draft / MANIFEST, FORMAT_VERSION, about)
  _log.info(
    f"Read back as a {fit.head.architecture}, its outputs are within {gap:.1e} of the run's."
  )
  return target


def _WriteWeights(
  folder: pathlib.Path, task: Any, fit: fitting.Fit, values: Mapping[str, Any]
) -> str:
  """Returns the dtype: bfloat16 if it came so and that loses nothing, or else float32."""
  merged, places = lora.MergedValues(task, values), fit.Places()
  shapes = {w.path: w.shape for w in fit.twin.Weights()}
  offset = {
    f'{x.path}.scale'
    for x in task.Layers()
    if isinstance(x, layers.LayerNorm) and not x.params.direct_scale
  }

  def Value(path: str, dtype: tf.DType = tf.float32) -> np.ndarray:
    x = np.asarray(merged.get(path, np.zeros(shapes[path])), np.float32)
    return (x + 1 if path in offset else x).astype(dtype.as_numpy_dtype, copy=False)

  came_narrow = getattr(fitting.Origin(task), 'frozen_dtype', None) == tf.bfloat16
  is_narrow = came_narrow and all(
    (Value(path, tf.bfloat16) == Value(path)).all() for path in places
  )
  dtype = tf.bfloat16 if is_narrow else tf.float32
  tensors.SaveModel(folder, mapping.Tensors(places, lambda path: Value(path, dtype)))
  return dtype.name


def _TokenIds(task: Any) -> dict[str, Any]:
  """A vocabulary whose end token is a line end has none that ends a text."""
  tokenizer = task.input_generator.tokenizer
  if not isinstance(task, lm.LanguageModel):
    return {'eos_token_id': tokenizer.eos_id}
  if not isinstance(tokenizer, text.HuggingFaceTokenizer):
    return {'bos_token_id': tokenizer.line_end_id, 'eos_token_id': None}
  return {'bos_token_id': tokenizer.sos_id, 'eos_token_id': tokenizer.eos_id}


def _Config(task: Any, fit: fitting.Fit, dtype: str) -> dict[str, Any]:
  return {
    'architectures': [fit.head.architecture],
    'model_type': fit.family.MODEL_TYPE,
    **_TokenIds(task),
    **fit.settings,
    'dtype': dtype,
    'torch_dtype': dtype,  # Its name before transformers 4.56.
  }


def _TextFiles(task: Any, fit: fitting.Fit) -> dict[str, Any]:
  """Returns the tokenizer's files, and those on generation, by name."""
  tokenizer, family = task.input_generator.tokenizer, fit.family
  described, settings, generation = tokenizer.ToHuggingFace(), {}, {}
  files: dict[str, Any] = {}
  if isinstance(tokenizer, text.HuggingFaceTokenizer):
    p = tokenizer.params
    tokens = [p.unk_token, p.sos_token, p.eos_token]
    settings = tokenizer.Companion('tokenizer_config.json')
    if settings and isinstance(task, lm.LanguageModel):
      # A family's own class may build another tokenizer than the file describes.
      settings |= _PLAIN_TOKENIZER | {
        'model_input_names': ['input_ids', 'attention_mask']
      }
    generation = tokenizer.Companion('generation_config.json')
    if template := chat.TemplateText(tokenizer):
      files[hugging_face.TEMPLATE] = template
    is_bare = family.FRAME[1] and not described.get('post_processor')
  else:
    # transformers hides its end token in answers, so that cannot be a line end.
    end = tokenizer.sos_id if isinstance(task, lm.LanguageModel) else tokenizer.eos_id
    pieces, is_bare = tokenizer_json.Pieces(described), True
    tokens = [pieces[i] for i in (tokenizer.unk_id, tokenizer.sos_id, end)]
  if is_bare:
    before, after = ([getattr(tokenizer, name) for name in x] for x in family.FRAME)
    described = tokenizer_json.Framed(described, before, after)
  if not settings:
    added = {token['content'] for token in described.get('added_tokens', ())}
    settings = _PLAIN_TOKENIZER | {k: x for k, x in family.TOKENS.items() if x in added}
    has_types = fit.settings.get('type_vocab_size', 0) > 1
    inputs = ['input_ids', *['token_type_ids'] * has_types, 'attention_mask']
    settings['model_input_names'] = inputs
    encoder = getattr(task.params, 'encoder', None)
    if most := getattr(encoder, 'max_length', 0):
      settings['model_max_length'] = most
  for key, token in zip(family.ROLES, tokens, strict=True):
    is_stand_in = key != family.ROLES[-1] and token == tokens[-1]
    if key in hugging_face.TOKEN_KEYS and not is_stand_in:
      settings[key] = token
  for key in 'chat_template', 'auto_map', 'name_or_path', 'special_tokens_map_file':
    settings.pop(key, None)
  files |= {'tokenizer.json': described, 'tokenizer_config.json': settings}
  if isinstance(task, lm.LanguageModel) or 'decoder' in task.children:
    ids = {k: x for k, x in fit.settings.items() if k.endswith('_token_id')}
    generation = _TokenIds(task) | ids | generation
    generation.pop('_from_model_config', None)
    if isinstance(task, lm.ChatModel):
      generation['eos_token_id'] = text.ChatTemplate(tokenizer).StopIds()
    files['generation_config.json'] = generation
  for name, content in family.Files(task).items():
    files[name] = files[name] | content if name in files else content
  return files


def _CheckTokenizer(folder: pathlib.Path, ours: Any) -> None:
  with config.UseAssets(None):
    p = importing.TokenizerParams(str(folder))
    p.parse_special_tokens = getattr(ours.params, 'parse_special_tokens', False)
    theirs = p.Instantiate()
  sample = ours.Decode(range(3, min(300, ours.vocab_size), 3))
  for line in _PROBE_TEXT, sample:
    if theirs.EncodeDocument(line) != ours.EncodeDocument(line):
      raise errors.RunError(
        f'The written tokenizer gives other ids for {line[:80]!r}, so nothing is exported.'
      )


def _ReadModel(folder: pathlib.Path, task: Any, fit: fitting.Fit) -> tuple[Any, Any]:
  p = importing.TaskParams(str(folder), fit.task, as_published=True)
  p.rewrites[0].Set(all_frozen=True, is_quiet=True)
  read = p.Set(input=task.params.input).Instantiate()
  return read, read.theta


def _ReadAdapter(folder: pathlib.Path, task: Any, fit: fitting.Fit) -> tuple[Any, Any]:
  origin, prefix = fitting.Origin(task), fit.family.PREFIX
  assert origin
  found, values = adapters.AdaptedTensors(origin.source, prefix, folder), {}
  places = {path: place.Without(prefix) for path, place in fit.Places().items()}
  for weight in fit.twin.Weights():
    if problem := mapping.Problem(found, places[weight.path], weight.path):
      raise errors.ConfigError(
        f'An adapter cannot make {origin.source} into this model: {problem}. Export it '
        'without --adapter.'
      )
    values[weight.path] = mapping.Read(found, places[weight.path], weight)
  return fit.twin, fit.twin.MapWeights(lambda weight: values[weight.path])


def _Probe(task: Any, theta: core.NestedMap) -> dict[str, np.ndarray]:
  """Returns the float outputs for random inputs, which are the same each time."""
  subgraphs = task.Inference()
  subgraph = subgraphs.get('score') or subgraphs['default']
  return probe.Outputs(task, theta, subgraph, probe.Feeds(task, subgraph.feeds))


def _Compare(ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]) -> float:
  gap = float(np.max([np.abs(ours[k] - x).max() for k, x in theirs.items()]))
  if not gap <= _TOLERANCE:
    raise errors.RunError(
      f"Read back, the export's outputs differ from the run's by {gap:.2g}, so nothing is "
      'exported. Does the model have a layer of your own, or weights that are not finite? '
      'An adapter also needs all other weights to be those of its pretrained model.'
    )
  return gap
