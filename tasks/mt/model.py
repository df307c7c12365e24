"""An encoder-decoder Transformer with one embedding table for both sides and the output."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from lingo import config, core, decoding, layers, metrics, model
from lingo.core import NestedMap
from lingo.decoding import beam_search
from lingo.model import inference
from lingo.tasks.mt import attention_picture, frontend


class TranslationModel(model.BaseTask):
  """Trains on the batches of a `TranslationInput`."""

  TAKES_ANY_SHAPE = True

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('model_dim', 0, 'The width of the model.')
    p.Define('input_dropout_prob', 0.0, 'The dropout rate of the embeddings.')
    emb = layers.SimpleEmbeddingLayer.Params().Set(scale_sqrt_depth=True)
    p.Define('emb', emb, 'The token embedding.')
    p.Define(
      'position_emb',
      layers.PositionalEmbeddingLayer.Params(),
      'The positions; None if attention has its own.',
    )
    p.Define('vocab_size', 0, "The number of ids. Default: the input's tokenizer's.")
    p.Define('tie_embeddings', True, 'Whether the softmax uses the embedding table.')
    p.Define('scale_output', False, 'Whether the softmax reads features over sqrt(D).')
    p.Define('output_dropout_prob', 0.0, "The dropout rate of both stacks' outputs.")
    softmax = layers.SimpleFullSoftmax.Params().Set(label_smoothing=0.1, use_bias=False)
    p.Define('softmax', softmax, 'The output layer.')
    p.Define(
      'search', frontend.Translator.Params(), 'Beam search, for decode and predict.'
    )
    p.Define(
      'bleu_tokenize',
      'auto',
      "sacreBLEU's tokenizer. 'auto' goes by the target's script.",
    )
    config.params.Formerly(p, 'bleu_tokenize', '13a')
    p.encoder = layers.StackedTransformerLayers.Params().Set(final_layer_norm=True)
    p.decoder = p.encoder.Copy()
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    frontend.CheckSearch(p.search)
    metrics.SacreBleuMetric(tokenize=p.bleu_tokenize)  # Refuses a bad one at the start.
    self._tokenizer = self.input_generator.tokenizer
    size = p.vocab_size or self._tokenizer.vocab_size
    self.CreateChild(
      'emb', p.emb.Copy().Set(vocab_size=size, embedding_dim=p.model_dim)
    )
    if p.position_emb:
      self.CreateChild(
        'position_emb', p.position_emb.Copy().Set(embedding_dim=p.model_dim)
      )
    dropout = layers.DropoutLayer.Params().Set(keep_prob=1 - p.input_dropout_prob)
    self.CreateChild('input_dropout', dropout)
    if p.output_dropout_prob:
      self.CreateChild(
        'output_dropout', dropout.Set(keep_prob=1 - p.output_dropout_prob)
      )
    self.CreateChild('encoder', p.encoder.Copy().Set(mdl_dim=p.model_dim))
    decoder = p.decoder.Copy().Set(
      mdl_dim=p.model_dim, has_aux_atten=True, mask_self_atten=True
    )
    self.CreateChild('decoder', decoder)
    softmax = p.softmax.Copy().Set(
      input_dim=p.model_dim,
      num_classes=size,
      tied_to='emb.wm' if p.tie_embeddings else '',
    )
    self.CreateChild('softmax', softmax)

  def _Embed(
    self, theta: NestedMap, ids: tf.Tensor, positions: Any = None
  ) -> tf.Tensor:
    if positions is None:
      positions = tf.range(core.GetShape(ids)[1])[None]
    x = self.emb.EmbLookup(theta.emb, ids)
    if self.params.position_emb:
      x += self.position_emb.FPropWithPosition(theta.position_emb, positions)
    return self.input_dropout.FProp(theta.input_dropout, x)

  def _Encode(self, theta: NestedMap, ids: tf.Tensor, paddings: tf.Tensor) -> tf.Tensor:
    x = self.encoder.FProp(theta.encoder, self._Embed(theta, ids), paddings)[0]
    return self._Dropped(theta, x)

  def _Dropped(self, theta: NestedMap, x: tf.Tensor) -> tf.Tensor:
    if not self.params.output_dropout_prob:
      return x
    return self.output_dropout.FProp(theta.output_dropout, x)

  def _Features(self, theta: NestedMap, decoded: tf.Tensor) -> tf.Tensor:
    p, x = self.params, self._Dropped(theta, decoded)
    return x * p.model_dim**-0.5 if p.scale_output else x

  def _Shifted(self, target: tf.Tensor) -> tf.Tensor:
    return tf.pad(
      target[:, :-1], [[0, 0], [1, 0]], constant_values=self._tokenizer.sos_id
    )

  def ComputePredictions(self, theta: NestedMap, input_batch: NestedMap) -> tf.Tensor:
    """Returns the features `[B, T, D]` that the softmax reads."""
    b, ids = input_batch, self._Shifted(input_batch.target)
    if 'source_segment_ids' not in b:
      encoded = self._Encode(theta, b.source, b.source_paddings)
      x = self._Embed(theta, ids)
      x = self.decoder.FProp(theta.decoder, x, None, encoded, b.source_paddings)
      return self._Features(theta, x)
    source, target = b.source_segment_ids, b.target_segment_ids
    x = self._Embed(theta, b.source, b.source_segment_pos)
    encoded = self.encoder.FProp(
      theta.encoder, x, segment_mask=layers.SegmentMask(source)
    )
    ids = tf.where(tf.equal(b.target_segment_pos, 0), self._tokenizer.sos_id, ids)
    x = self.decoder.FProp(
      theta.decoder,
      self._Embed(theta, ids, b.target_segment_pos),
      aux_vec=self._Dropped(theta, encoded),
      segment_mask=layers.SegmentMask(target, causal=True),
      aux_segment_mask=layers.SegmentMask(target, source),
    )
    return self._Features(theta, x)

  def ComputeLoss(
    self, theta: NestedMap, predictions: tf.Tensor, input_batch: NestedMap
  ) -> tuple[dict[str, Any], dict[str, tf.Tensor]]:
    weights, labels = 1 - input_batch.target_paddings, input_batch.target
    out = self.softmax.FProp(
      theta.softmax, predictions, weights[..., None], labels[..., None]
    )
    return {'loss': (out.avg_xent, out.total_weight)}, {'xent': out.per_example_xent}

  def DerivedMetrics(self, means: Mapping[str, float]) -> dict[str, float]:
    return {'perplexity': math.exp(min(means['loss'], 700))}

  def Translate(
    self,
    theta: NestedMap,
    ids: tf.Tensor,
    paddings: tf.Tensor,
    max_lengths: tf.Tensor,
    beam_size: Any,
    **options: Any,
  ) -> decoding.Hypotheses:
    """Searches for translations of `ids`; see `decoding.BeamSearch` for the options."""
    source = self.decoder.ProjectSource(
      theta.decoder, self._Encode(theta, ids, paddings)
    )

    def Step(ids: tf.Tensor, cache: NestedMap, t: tf.Tensor, given: Any) -> Any:
      x = self._Embed(theta, ids[:, None], tf.reshape(t, [1, 1]))
      x, cache = self.decoder.ExtendStep(theta.decoder, x, *given, cache, t)
      return self.softmax.Logits(theta.softmax, self._Features(theta, x[:, 0])), cache

    return beam_search.SearchDecoder(
      Step,
      functools.partial(self.decoder.InitStates, theta.decoder),
      (source, paddings),
      max_lengths,
      is_elastic=inference.DecodesAsBuiltIn(self),
      sos_id=self._tokenizer.sos_id,
      eos_id=self._tokenizer.eos_id,
      beam_size=beam_size,
      **options,
    )

  def Inference(self) -> dict[str, model.Subgraph]:
    def Translate(
      theta: NestedMap, ids: tf.Tensor, lengths: tf.Tensor, **options: Any
    ) -> Any:
      paddings = 1 - tf.sequence_mask(lengths, tf.shape(ids)[1], tf.float32)
      return self.Translate(theta, ids, paddings, **options)._asdict()

    def Score(
      theta: NestedMap, source: tf.Tensor, lengths: tf.Tensor, target: tf.Tensor
    ) -> Any:
      paddings = 1 - tf.sequence_mask(lengths, tf.shape(source)[1], tf.float32)
      batch = NestedMap(source=source, source_paddings=paddings, target=target)
      return {
        'logits': self.softmax.Logits(
          theta.softmax, self.ComputePredictions(theta, batch)
        )
      }

    scalar, vector, matrix = (
      tf.TensorSpec([None] * rank, tf.int32) for rank in range(3)
    )
    search = {'max_lengths': vector, 'beam_size': scalar, 'n_best': scalar}
    search['alpha'] = tf.TensorSpec([], tf.float32)
    return {
      'default': model.Subgraph(Translate, {'ids': matrix, 'lengths': vector} | search),
      'score': model.Subgraph(
        Score, {'source': matrix, 'lengths': vector, 'target': matrix}
      ),
      **inference.Embedding(self, self._Encode),
    }

  def FrontendParams(self) -> config.InstantiableParams:
    prefix = getattr(self.input_generator.params, 'source_prefix', '')
    return self.params.search.Copy().Set(
      tokenizer=self._tokenizer.params, source_prefix=prefix
    )

  def Decode(self, input_batch: NestedMap) -> NestedMap:
    theta, b, search = self.theta, input_batch, self.params.search
    lengths = tf.cast(tf.reduce_sum(1 - b.source_paddings, 1), tf.int32)
    limits = frontend.MaxLengths(search, lengths)
    best = self.Translate(
      theta, b.source, b.source_paddings, limits, search.beam_size, alpha=search.alpha
    )
    out = b.GetSlice(['source_text', 'target_text', 'weight'])
    out.ids, out.lengths = best.ids[:, 0], best.lengths[:, 0]
    out.attention = self._Attention(
      theta, b.source[:1, : lengths[0]], out.ids[:1, : out.lengths[0] + 1]
    )
    return out

  def _Attention(
    self, theta: NestedMap, source: tf.Tensor, target: tf.Tensor
  ) -> tf.Tensor:
    """Returns `[T, S]`: the last layer's cross-attention for one pair, over all heads."""
    paddings = tf.zeros_like(source, tf.float32)
    encoded, x = (
      self._Encode(theta, source, paddings),
      self._Embed(theta, self._Shifted(target)),
    )
    for layer, layer_theta in zip(
      self.decoder.x_layers, theta.decoder.x_layers, strict=True
    ):
      x, probs = layer.FProp(layer_theta, x, None, encoded, paddings)
    return tf.reduce_mean(probs.aux_atten[0], 0)

  def CreateDecoderMetrics(self) -> dict[str, Any]:
    return {
      'bleu': metrics.SacreBleuMetric(tokenize=self.params.bleu_tokenize),
      'chrf': metrics.ChrfMetric(),
      'attention': attention_picture.AttentionPicture(),
    }

  def PostProcessDecodeOut(
    self, decode_out_dict: Any, decode_metrics_dict: Mapping[str, Any]
  ) -> list[tuple[str, str]]:
    out, pairs = decode_out_dict, []
    decode_metrics_dict['attention'].Update(out.attention)
    for i in out.weight.nonzero()[0]:
      reference = out.target_text[i].decode()
      hypothesis = self._tokenizer.Decode(out.ids[i, : out.lengths[i]].tolist())
      for name, metric in decode_metrics_dict.items():
        if name != 'attention':
          metric.Update(reference, hypothesis)
      pairs.append(
        (
          out.source_text[i].decode(),
          inference.Shown.Of(
            f'ref: {reference}\nhyp: {hypothesis}',
            reference=reference,
            hypothesis=hypothesis,
          ),
        )
      )
    return pairs
