"""Whisper: an encoder-decoder Transformer from log-mel frames to text."""

import functools
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from lingo import config, core, errors, layers, metrics, model
from lingo.core import NestedMap, ops
from lingo.decoding import beam_search
from lingo.layers import activations
from lingo.layers.attention import masks
from lingo.model import inference
from lingo.tasks.asr import whisper_features, whisper_frontend
from lingo.tasks.asr.whisper_frontend import DETECT

_IMPOSSIBLE = -1e9


class _Convolution(core.BaseLayer):
  """GELU of a filter `w [3, input_dim, output_dim]` over time, centred on each step."""

  MIXES_DTYPES = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('input_dim', 0, 'The width of the input.')
    p.Define('output_dim', 0, 'The width of the output.')
    p.Define('stride', 1, 'How many steps apart the outputs are.')
    return p

  def _CreateLayerVariables(self) -> None:
    p, zero = self.params, core.WeightInit.Constant(0.0)
    shape = [3, p.input_dim, p.output_dim]
    self.CreateVariable('w', core.WeightParams(shape, p.params_init, p.dtype))
    self.CreateVariable('b', core.WeightParams(shape[2:], zero, p.dtype))

  def FProp(self, theta: NestedMap, inputs: tf.Tensor) -> tf.Tensor:
    p, length = self.params, inputs.shape[1]
    x = tf.pad(inputs, [[0, 0], [1, 1], [0, 0]])
    x = tf.concat([x[:, i : i + length : p.stride] for i in range(3)], -1)
    x = ops.MatMul(x, tf.reshape(theta.w, [-1, p.output_dim]))
    return activations.GetActivation('GELU')(ops.Add(x, theta.b))


class WhisperModel(model.BaseTask):
  """Trains on the batches of a `WhisperInput`. It gives no timestamps."""

  TAKES_ANY_SHAPE = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('vocab_size', 0, 'The number of ids.')
    p.Define('model_dim', 0, 'The width of the model.')
    p.Define('max_length', 448, 'The most tokens that the decoder sees.')
    p.Define('input_dropout_prob', 0.0, "The dropout rate of both stacks' inputs.")
    p.Define(
      'features', whisper_features.WhisperFeatures.Params(), 'The log-mel layer.'
    )
    softmax = layers.SlicedSoftmax.Params().Set(use_bias=False, skip_unweighted=True)
    p.Define('softmax', softmax, 'The tied output layer.')
    p.Define(
      'search',
      whisper_frontend.WhisperTranscriber.Params(),
      'The language and task of the data, and the search for decode and predict.',
    )
    p.encoder = layers.StackedTransformerLayers.Params().Set(final_layer_norm=True)
    p.decoder = p.encoder.Copy()
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p, width = self.params, self.params.model_dim
    positions = layers.LearnedPositionalEmbeddingLayer.Params().Set(embedding_dim=width)
    conv = _Convolution.Params().Set(output_dim=width)
    emb = layers.SimpleEmbeddingLayer.Params()
    children = {
      'features': p.features,
      'conv1': conv.Copy().Set(input_dim=p.features.num_bins),
      'conv2': conv.Set(input_dim=width, stride=2),
      'audio_positions': positions.Copy().Set(max_length=p.features.num_frames // 2),
      'encoder': p.encoder.Copy().Set(mdl_dim=width),
      'emb': emb.Set(vocab_size=p.vocab_size, embedding_dim=width),
      'position_emb': positions.Set(max_length=p.max_length),
      'decoder': p.decoder.Copy().Set(
        mdl_dim=width, has_aux_atten=True, mask_self_atten=True
      ),
      'dropout': layers.DropoutLayer.Params().Set(keep_prob=1 - p.input_dropout_prob),
      'softmax': p.softmax.Copy().Set(
        input_dim=width, num_classes=p.vocab_size, tied_to='emb.wm'
      ),
    }
    for name, child in children.items():
      self.CreateChild(name, child)
    self.audio_positions.OwnWeights()['w'].trainable = False  # They are sinusoids.

  @functools.cached_property
  def prompts(self) -> whisper_frontend.Prompts:
    return whisper_frontend.Prompts(self.input_generator.tokenizer)

  def _Prompt(self) -> list[int]:
    return self.prompts.Ids(self.params.search.language, self.params.search.translate)

  def CheckInput(self, name: str, source: Any) -> None:
    self._KnownPrompt()

  def _KnownPrompt(self) -> list[int]:
    if DETECT in (prompt := self._Prompt()):
      raise errors.ConfigError(
        "The loss needs the data's language. Set LANGUAGE, or task.search.language."
      )
    return prompt

  def Encode(self, theta: NestedMap, samples: tf.Tensor) -> tf.Tensor:
    """Maps `[B, samples]`, in the range of int16, to `[B, frames / 2, D]`."""
    x = self.features.FProp(theta.features, samples)
    x = self.conv2.FProp(theta.conv2, self.conv1.FProp(theta.conv1, x))
    x = ops.AddResidual(
      x, self.audio_positions.FProp(theta.audio_positions, x.shape[1])
    )
    return self.encoder.FProp(theta.encoder, self.dropout.FProp(theta.dropout, x))

  def _Embed(self, theta: NestedMap, ids: tf.Tensor, time_step: Any = 0) -> tf.Tensor:
    positions = masks.Positions(time_step, core.GetShape(ids)[1])
    x = self.emb.EmbLookup(theta.emb, ids)
    x += self.position_emb.FPropWithPosition(theta.position_emb, positions)
    return self.dropout.FProp(theta.dropout, x)

  def _Decoded(self, theta: NestedMap, samples: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    encoded = self.Encode(theta, samples)
    return self.decoder.FProp(theta.decoder, self._Embed(theta, ids), None, encoded)

  def ComputePredictions(self, theta: NestedMap, input_batch: NestedMap) -> tf.Tensor:
    """Returns the features `[B, T, D]` from which each label is predicted."""
    b, start = input_batch, self.input_generator.tokenizer.sos_id
    prompt = [start, *self._KnownPrompt()]
    prompts = tf.tile([prompt], [core.GetShape(b.labels)[0], 1])
    ids = tf.concat([prompts, b.labels[:, :-1]], 1)
    return self._Decoded(theta, b.samples, ids)[:, len(prompt) - 1 :]

  def ComputeLoss(
    self, theta: NestedMap, predictions: tf.Tensor, input_batch: NestedMap
  ) -> tuple[dict[str, Any], dict[str, tf.Tensor]]:
    weights, labels = 1 - input_batch.labels_paddings, input_batch.labels
    out = self.softmax.FProp(
      theta.softmax, predictions, weights[..., None], labels[..., None]
    )
    return {'loss': (out.avg_xent, out.total_weight)}, {'xent': out.per_example_xent}

  def Transcribe(
    self, theta: NestedMap, samples: tf.Tensor, prompt: Any, beam_size: Any
  ) -> NestedMap:
    """Returns `ids` that begin with `prompt`, in which `DETECT` becomes a language."""
    p, tokenizer = self.params, self.input_generator.tokenizer
    source = self.decoder.ProjectSource(theta.decoder, self.Encode(theta, samples))

    def Step(ids: tf.Tensor, cache: NestedMap, t: tf.Tensor, source: Any) -> Any:
      x = self._Embed(theta, ids[:, None], t)
      x, cache = self.decoder.ExtendStep(theta.decoder, x, source, None, cache, t)
      logits = self.softmax.Logits(theta.softmax, x[:, 0])
      return tf.where(self._Allowed(prompt, t), logits, _IMPOSSIBLE), cache

    rows = core.GetShape(samples)[0]
    best = beam_search.SearchDecoder(
      Step,
      functools.partial(self.decoder.InitStates, theta.decoder),
      source,
      tf.fill([rows], p.max_length),
      is_elastic=inference.DecodesAsBuiltIn(self),
      sos_id=tokenizer.sos_id,
      eos_id=tokenizer.eos_id,
      beam_size=beam_size,
      alpha=1.0,
    )
    return NestedMap(ids=best.ids[:, 0], is_cut=best.lengths[:, 0] + 1 >= p.max_length)

  def _Allowed(self, prompt: Any, t: tf.Tensor) -> tf.Tensor:
    """`[V]`: which ids may come at step `t`."""
    known, ids, size = self.prompts, np.arange(self.params.vocab_size), tf.size(prompt)
    given = tf.gather(prompt, tf.minimum(t, size - 1))
    is_language = np.isin(ids, list(known.languages.values()))
    forced = tf.where(
      tf.equal(given, DETECT), is_language, tf.equal(tf.range(len(ids)), given)
    )
    free = ~np.isin(ids, known.suppressed)
    first = free & ~np.isin(ids, known.suppressed_first)
    return tf.where(t < size, forced, tf.where(tf.equal(t, size), first, free))

  def Inference(self) -> dict[str, model.Subgraph]:
    def Score(theta: NestedMap, samples: tf.Tensor, ids: tf.Tensor) -> Any:
      features = self._Decoded(theta, samples, ids)
      return {'logits': self.softmax.Logits(theta.softmax, features)}

    scalar, vector, matrix = (tf.TensorSpec([None] * n, tf.int32) for n in range(3))
    audio = {'samples': tf.TensorSpec([None, None])}
    return {
      'default': model.Subgraph(
        self.Transcribe, audio | {'prompt': vector, 'beam_size': scalar}
      ),
      'score': model.Subgraph(Score, audio | {'ids': matrix}),
    }

  def FrontendParams(self) -> config.InstantiableParams:
    p, tokenizer = self.params, self.input_generator.tokenizer.params
    return p.search.Copy().Set(tokenizer=tokenizer, features=p.features)

  def Decode(self, input_batch: NestedMap) -> NestedMap:
    b, beam_size = input_batch, self.params.search.beam_size
    is_real = b.weight > 0
    out = b.GetSlice(['uttid', 'transcript', 'samples'])
    out = out.Transform(lambda x: tf.boolean_mask(x, is_real))
    prompt = tf.constant(self._Prompt())
    out.ids = self.Transcribe(self.theta, out.pop('samples'), prompt, beam_size).ids
    return out

  def CreateDecoderMetrics(self) -> dict[str, Any]:
    return {
      'wer': metrics.WordErrorRateMetric(tokenize='mixed'),
      'cer': metrics.CharacterErrorRateMetric(),
    }

  def PostProcessDecodeOut(
    self, decode_out_dict: Any, decode_metrics_dict: Mapping[str, Any]
  ) -> list[tuple[bytes, str]]:
    """Case and punctuation are no errors."""
    out, pairs = decode_out_dict, []
    for uttid, transcript, ids in zip(out.uttid, out.transcript, out.ids, strict=True):
      reference, hypothesis = transcript.decode(), self.prompts.Text(ids).strip()
      plain = _Plain(reference), _Plain(hypothesis)
      for metric in decode_metrics_dict.values():
        metric.Update(*plain)
      aligned = decode_metrics_dict['wer'].Align(*plain)
      shown = inference.Shown.Of(aligned, reference=reference, hypothesis=hypothesis)
      pairs.append((uttid, shown))
    return pairs


def _Plain(text: str) -> str:
  text = unicodedata.normalize('NFKC', text).lower().replace("'", '').replace('’', '')
  spaced = (' ' if unicodedata.category(c).startswith('P') else c for c in text)
  return ' '.join(''.join(spaced).split())
