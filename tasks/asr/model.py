"""A Conformer encoder trained with CTC."""

import logging
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from lingo import config, core, errors, layers, metrics, model
from lingo.core import NestedMap
from lingo.data import limits
from lingo.model import inference
from lingo.tasks.asr import ctc, frontend, spec_augment

_LIMITS = {'beam_size': inference.LIMITS['beam_size'], 'stride': 1 << 10}

_log = logging.getLogger(__name__)


class CtcModel(model.BaseTask):
  """Trains on the batches of a `SpeechInput`, and exports a model of waveforms."""

  TAKES_ANY_SHAPE = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('decoder')
    p.Define('augment', spec_augment.SpecAugment.Params(), 'Masks frames in training.')
    p.Define('stride', 3, 'How many frames are joined into one step of the encoder.')
    p.Define('num_layers', 0, 'How many copies of `encoder` there are.')
    p.Define('beam_size', 8, 'The width of the search. 1 is greedy.')
    p.Define(
      'wer_tokenize', 'mixed', "What a word is; see WordErrorRateMetric's field."
    )
    config.params.Formerly(p, 'wer_tokenize', 'space')
    p.encoder = layers.ConformerLayer.Params()
    p.train.plan.xla = False  # The CTC op has no XLA kernel.
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p, source = self.params, self.input_generator
    if min(p.stride, p.num_layers, p.beam_size) < 1:
      raise errors.ConfigError('stride, num_layers and beam_size must be at least 1.')
    limits.CheckFields(p, _LIMITS)
    if p.wer_tokenize not in ('mixed', 'space'):
      raise errors.ConfigError(
        f"wer_tokenize is 'mixed' or 'space', not {p.wer_tokenize!r}."
      )
    self._bins, width = source.params.frontend.num_bins, p.encoder.input_dim
    dense = layers.FCLayer.Params().Set(activation='NONE')
    self.CreateChild('frontend', source.params.frontend)
    self.CreateChild('augment', p.augment)
    self.CreateChild(
      'subsample', dense.Set(input_dim=p.stride * self._bins, output_dim=width)
    )
    self.CreateChildren('encoder', [p.encoder] * p.num_layers)
    softmax = layers.SimpleFullSoftmax.Params().Set(
      input_dim=width, num_classes=source.tokenizer.vocab_size + 1
    )
    self.CreateChild('softmax', softmax)

  def _CreateLayerVariables(self) -> None:
    for name, value in zip(
      ('mean', 'deviation'), self.input_generator.Statistics(), strict=True
    ):
      weight = core.WeightParams([self._bins], core.WeightInit.Constant(value))
      self.CreateVariable(f'feature_{name}', weight, trainable=False)

  def CheckInput(self, name: str, source: Any) -> None:
    """Counts the utterances that CTC cannot align. In training, all is too many."""
    if not hasattr(source, 'Utterances'):
      return
    stride, total, unfit = self.params.stride, 0, []
    for origin, frames, labels in source.Utterances():
      total += 1
      if not 0 < ctc.StepsNeeded(labels) <= -(-frames // stride):
        unfit.append(origin)
    if not unfit:
      return
    message = (
      f'{name}: {len(unfit):,} of {total:,} utterances are too short for their '
      f'transcripts (first at {unfit[0]}), so the loss leaves them out. CTC needs a step '
      f'of {stride} frames for each label. Lower task.stride (STRIDE in the built-in '
      'experiments), choose a tokenizer with longer pieces, or check the transcripts.'
    )
    if len(unfit) == total and not source.do_eval:
      raise errors.DataError(f'There is nothing to learn from. {message}')
    _log.warning(message)

  def ComputePredictions(self, theta: NestedMap, input_batch: NestedMap) -> NestedMap:
    """Returns `logits` `[B, steps, classes]` and the `lengths` in steps."""
    stride, paddings = self.params.stride, input_batch.frames_paddings
    x = (input_batch.frames - theta.feature_mean) / theta.feature_deviation
    x = core.ApplyPadding(
      paddings[..., None], self.augment.FProp(theta.augment, x, paddings)
    )
    batch, time = core.GetShape(x, 2)
    x = tf.pad(x, [[0, 0], [0, -time % stride], [0, 0]])
    x = tf.reshape(x, [batch, (time + stride - 1) // stride, stride * self._bins])
    paddings = paddings[:, ::stride]
    encoded = self.CallInSequence(
      theta,
      'encoder',
      lambda layer, layer_theta, x, paddings: (
        layer.FProp(layer_theta, NestedMap(features=x, paddings=paddings)).features
      ),
      self.subsample.FProp(theta.subsample, x),
      paddings,
    )
    return NestedMap(
      logits=self.softmax.Logits(theta.softmax, encoded), lengths=_Lengths(paddings)
    )

  def ComputeLoss(
    self, theta: NestedMap, predictions: NestedMap, input_batch: NestedMap
  ) -> tuple[dict[str, Any], dict[str, tf.Tensor]]:
    """`loss` is per label. `too_short` is the share of utterances that it leaves out."""
    sizes, weight = _Lengths(input_batch.labels_paddings), input_batch.weight
    losses, fits = ctc.Loss(
      predictions.logits, predictions.lengths, input_batch.labels, sizes
    )
    used = weight * tf.cast(fits, tf.float32)
    labels, rows = (
      tf.reduce_sum(used * tf.cast(sizes, tf.float32)),
      tf.reduce_sum(weight),
    )
    return {
      'loss': (tf.math.divide_no_nan(tf.reduce_sum(used * losses), labels), labels),
      'too_short': (tf.math.divide_no_nan(rows - tf.reduce_sum(used), rows), rows),
    }, {'loss': losses}

  def LogitWeights(self, input_batch: NestedMap) -> tf.Tensor:
    """`[B, steps]`: which logits count in distillation."""
    return 1 - input_batch.frames_paddings[:, :: self.params.stride]

  def _Transcribe(self, theta: NestedMap, batch: NestedMap) -> NestedMap:
    out = self.ComputePredictions(theta, batch)
    log_probs = tf.nn.log_softmax(out.logits)
    ids = ctc.Search(log_probs, out.lengths, self.params.beam_size)
    return NestedMap(ids=ids, log_probs=log_probs, lengths=out.lengths)

  def Inference(self) -> dict[str, model.Subgraph]:
    def FromWaveforms(
      theta: NestedMap, samples: tf.Tensor, lengths: tf.Tensor
    ) -> NestedMap:
      paddings = 1 - tf.sequence_mask(lengths, tf.shape(samples)[1], tf.float32)
      mel = self.frontend.FProp(
        theta.frontend, NestedMap(src_inputs=samples, paddings=paddings)
      )
      return self._Transcribe(
        theta, NestedMap(frames=mel.src_inputs[..., 0], frames_paddings=mel.paddings)
      )

    feeds = {
      'samples': tf.TensorSpec([None, None]),
      'lengths': tf.TensorSpec([None], tf.int32),
    }
    return {'default': model.Subgraph(FromWaveforms, feeds)}

  def FrontendParams(self) -> config.InstantiableParams:
    p = self.input_generator.params
    return frontend.Transcriber.Params().Set(
      tokenizer=p.tokenizer, features=p.frontend, beam_size=self.params.beam_size
    )

  def Decode(self, input_batch: NestedMap) -> NestedMap:
    out = input_batch.GetSlice(['uttid', 'transcript', 'weight'])
    out.ids = self._Transcribe(self.theta, input_batch).ids
    return out

  def CreateDecoderMetrics(self) -> dict[str, Any]:
    return {
      'wer': metrics.WordErrorRateMetric(tokenize=self.params.wer_tokenize),
      'cer': metrics.CharacterErrorRateMetric(),
    }

  def PostProcessDecodeOut(
    self, decode_out_dict: Any, decode_metrics_dict: Mapping[str, Any]
  ) -> list[tuple[bytes, str]]:
    out, tokenizer, pairs = decode_out_dict, self.input_generator.tokenizer, []
    for i in out.weight.nonzero()[0]:
      reference = tokenizer.Normalize(out.transcript[i].decode())
      hypothesis = tokenizer.Decode(out.ids[i][out.ids[i] >= 0].tolist())
      for metric in decode_metrics_dict.values():
        metric.Update(reference, hypothesis)
      aligned = decode_metrics_dict['wer'].Align(reference, hypothesis)
      shown = inference.Shown.Of(aligned, reference=reference, hypothesis=hypothesis)
      pairs.append((out.uttid[i], shown))
    return pairs


def _Lengths(paddings: tf.Tensor) -> tf.Tensor:
  return tf.reduce_sum(tf.cast(paddings < 0.5, tf.int32), 1)
