"""Writes a decoder, a translator or Whisper as CTranslate2 loads it."""

import pathlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import core, errors, layers, model, text
from lingo.decoding import rows
from lingo.rewrites import lora
from lingo.runtime.serving import engines, probe
from lingo.tasks import asr, lm, mt
from lingo.tasks.deployment import ctranslate2_layers as stacks
from lingo.text import tokenizer_json

_POSITIONS = 4096  # Of a translator, whose own have no end.


def Converter(task: Any, theta: Any) -> Any:
  if isinstance(task, model.MultiTaskModel) and task.params.only:
    task = task._Tasks()[task.params.only]
    theta = theta.GetItem(task.path)
  for cls, converter in _CONVERTERS.items():
    if isinstance(task, cls):
      return converter(task, theta)
  raise errors.ConfigError(
    f'CTranslate2 runs language models, translators, T5 and Whisper, not a '
    f'{type(task).__name__}. Try --format=litert, or choose one --task.'
  )


class _Converter:
  KIND = ''  # The library's class that runs it.

  def __init__(self, task: Any, theta: Any) -> None:
    self._task, self._original = task, theta
    self._tokenizer, self._subgraphs = task.input_generator.tokenizer, task.Inference()
    own = task.MapWeights(lambda weight: weight.path).Flatten()
    values = dict(zip(own, theta.Flatten(), strict=True))
    values |= lora.MergedValues(task, values)
    self._theta = task.MapWeights(lambda weight: values[weight.path])
    self._tokens = _Tokens(self._tokenizer, len(self._theta.emb.wm))

  def Write(self, folder: pathlib.Path, quantize: str | None) -> dict[str, Any]:
    """Returns what the manifest says of it."""
    spec, tokenizer = self._Spec(), self._tokenizer
    norms = [x for x in self._task.Layers() if isinstance(x, layers.LayerNorm)]
    epsilons = {x.params.epsilon for x in norms}
    stacks.Require(len(epsilons) == 1, self._task, 'its norms differ in epsilon')
    spec.config.add_attribute('layer_norm_epsilon', epsilons.pop())
    ids = {'unk': tokenizer.unk_id, 'bos': tokenizer.sos_id, 'eos': tokenizer.eos_id}
    for role, i in (ids | {'decoder_start': tokenizer.sos_id}).items():
      spec.config.add_attribute(f'{role}_token', self._tokens[i])
    if quantize:
      self._Balance(spec.decoder)
    spec.validate()
    spec.optimize(quantization=quantize)
    spec.save(str(folder))
    return {
      'kind': self.KIND,
      'start_id': tokenizer.sos_id,
      'end_id': tokenizer.eos_id,
      'max_length': self._Context(),
      'subgraphs': self._Described(),
    }

  def _Balance(self, decoder: Any) -> None:
    """Changes weights, but not the outputs, so that 8 bits lose less."""

  def _Context(self) -> int:
    return _POSITIONS

  def _Spec(self) -> Any:
    raise NotImplementedError

  def _Described(self) -> dict[str, Any]:
    raise NotImplementedError

  def _Logits(self, name: str, feeds: Mapping[str, np.ndarray]) -> np.ndarray:
    subgraph = self._subgraphs[name]
    return probe.Outputs(self._task, self._original, subgraph, feeds)['logits']

  def _Inputs(self, spec: Any, embeddings: Any) -> None:
    task, theta = self._task, self._theta
    embeddings.weight = np.array(theta.emb.wm)
    spec.scale_embeddings = task.emb.params.scale_sqrt_depth
    if not hasattr(spec, 'position_encodings'):
      return
    table = np.zeros([self._Context(), task.params.model_dim], np.float32)
    if 'position_emb' in task.children:
      size = getattr(task.position_emb.params, 'max_length', len(table))
      table = task.position_emb.FProp(theta.position_emb, size).numpy()
    spec.position_encodings.encodings = table

  def _Decoder(self, spec: Any, name: str) -> Any:
    task, theta = self._task, self._theta
    self._Inputs(spec, spec.embeddings)
    stacks.Fill(spec, task.children[name], theta[name])
    softmax, p = task.softmax, task.softmax.params
    is_plain = p.logits_abs_max is None and not isinstance(
      softmax, layers.EntmaxSoftmax
    )
    stacks.Require(is_plain, softmax, 'it clips its logits, or is no softmax')
    weight = np.array(softmax._Joined(theta.softmax, 'weight'))
    bias = softmax._Joined(theta.softmax, 'bias') if p.use_bias else None
    stacks.Linear(spec.projection, weight if softmax.wm_transposed else weight.T, bias)
    return spec


class _Generator(_Converter):
  KIND = 'Generator'

  def _Context(self) -> int:
    return self._task.max_length

  def _Spec(self) -> Any:
    specs, options = stacks.Specs(), stacks.Options(self._task.stack, self._Context())
    decoder = specs.TransformerDecoderSpec(**options, with_encoder_attention=False)
    spec = specs.TransformerDecoderModelSpec(self._Decoder(decoder, 'stack'))
    spec.register_vocabulary(self._tokens)
    return spec

  def _Balance(self, decoder: Any) -> None:
    """A few features after the last norm are huge, which leaves the rest few bits.

    So the norm shrinks each feature, and the output layer's weights grow to match.
    """
    if not hasattr(decoder, 'layer_norm'):
      return
    ids = probe.Feeds(self._task, self._subgraphs['default'].feeds)['ids']
    with core.CallContext(is_eval=True, step=0):
      features = self._task.ComputePredictions(self._original, core.NestedMap(ids=ids))
    norm, output = decoder.layer_norm, decoder.projection
    sizes = np.abs(features).max((0, 1)), np.abs(output.weight).max(0)
    factors = np.sqrt((sizes[0] + 1e-6) / (sizes[1] + 1e-6))
    output.weight = output.weight * factors
    for name in {'gamma', 'beta'} & vars(norm).keys():
      setattr(norm, name, getattr(norm, name) / factors)

  def _Described(self) -> dict[str, Any]:
    feeds = {
      **self._subgraphs['generate'].feeds,
      'end_ids': tf.TensorSpec([None], tf.int32),
    }
    return {
      'default': engines.Describe(self._subgraphs['default'].feeds, logits=[None] * 3),
      'generate': engines.Describe(feeds, ids=[None] * 2),
    }

  def Probe(self, opened: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the run's outputs and the export's."""
    feeds = probe.Feeds(self._task, opened['default'].feeds)
    logits = self._Logits('default', feeds), opened['default'](**feeds)['logits']
    return rows.LogSoftmax(logits[0]), rows.LogSoftmax(logits[1])


class _Translator(_Converter):
  KIND = 'Translator'

  def _Spec(self) -> Any:
    specs, task = stacks.Specs(), self._task
    encoder = specs.TransformerEncoderSpec(**stacks.Options(task.encoder, _POSITIONS))
    self._Inputs(encoder, encoder.embeddings[0])
    stacks.Fill(encoder, task.encoder, self._theta.encoder)
    decoder = specs.TransformerDecoderSpec(**stacks.Options(task.decoder, _POSITIONS))
    if task.params.scale_output:
      decoder.scale_outputs = task.params.model_dim**-0.5
    spec = specs.TransformerSpec(encoder, self._Decoder(decoder, 'decoder'))
    spec.register_source_vocabulary(self._tokens)
    spec.register_target_vocabulary(self._tokens)
    return spec

  def _Described(self) -> dict[str, Any]:
    found = {'ids': [None] * 3, 'lengths': [None] * 2, 'scores': [None] * 2}
    return {
      'default': engines.Describe(self._subgraphs['default'].feeds, **found),
      'score': engines.Describe(self._subgraphs['score'].feeds, log_probs=[None] * 2),
    }

  def Probe(self, opened: Any) -> tuple[np.ndarray, np.ndarray]:
    feeds = probe.Feeds(self._task, opened['score'].feeds)
    log_probs = rows.LogSoftmax(self._Logits('score', feeds))
    ours = np.take_along_axis(log_probs, feeds['target'][..., None], -1)[..., 0]
    return ours, opened['score'](**feeds)['log_probs']


class _Whisper(_Converter):
  KIND = 'Whisper'

  def _Context(self) -> int:
    return self._task.params.max_length

  def _Spec(self) -> Any:
    task, theta = self._task, self._theta
    sides = [stacks.Options(x, _POSITIONS) for x in (task.encoder, task.decoder)]
    sizes = (x[key] for x in sides for key in ('num_layers', 'num_heads'))
    spec = stacks.Specs().WhisperSpec(*sizes)
    for name in 'conv1', 'conv2':
      conv = getattr(spec.encoder, name)
      conv.weight = np.ascontiguousarray(np.array(theta[name].w).T)
      conv.bias = np.array(theta[name].b)
    spec.encoder.position_encodings.encodings = np.array(theta.audio_positions.w)
    stacks.Fill(spec.encoder, task.encoder, theta.encoder)
    self._Decoder(spec.decoder, 'decoder')
    spec.register_vocabulary(self._tokens)
    spec.config.suppress_ids = task.prompts.suppressed
    spec.config.suppress_ids_begin = task.prompts.suppressed_first
    spec.config.lang_ids = [*task.prompts.languages.values()]
    return spec

  def _Described(self) -> dict[str, Any]:
    feeds = self._subgraphs['default'].feeds
    return {
      'default': engines.Describe(feeds, ids=[None] * 2, is_cut=[None]),
      'score': engines.Describe(self._subgraphs['score'].feeds, logits=[None] * 2),
    }

  def Probe(self, opened: Any) -> tuple[np.ndarray, np.ndarray]:
    prompts, tokenizer = self._task.prompts, self._tokenizer
    prompt = [tokenizer.sos_id, *prompts.Ids(next(iter(prompts.languages), ''), False)]
    feeds = probe.Feeds(self._task, opened['score'].feeds) | {
      'ids': np.array([prompt] * 2, np.int32)
    }
    text_ids = slice(tokenizer.eos_id)
    ours, theirs = (
      self._Logits('score', feeds)[:, -1],
      opened['score'](**feeds)['logits'],
    )
    return ours[:, text_ids], theirs[:, text_ids]


_CONVERTERS = {
  lm.LanguageModel: _Generator,
  mt.TranslationModel: _Translator,
  asr.WhisperModel: _Whisper,
}


def _Tokens(tokenizer: Any, count: int) -> list[str]:
  """A distinct name for each row of the embedding: its piece, where it has one."""
  if isinstance(tokenizer, text.HuggingFaceTokenizer):
    pieces = tokenizer_json.Pieces(tokenizer.ToHuggingFace())
  else:
    pieces = {i: tokenizer.IdToPiece(i) for i in range(tokenizer.vocab_size)}
  tokens: dict[str, None] = {}
  for i in range(count):
    tokens[pieces[i] if i in pieces and pieces[i] not in tokens else f'<id {i}>'] = None
  return list(tokens)
