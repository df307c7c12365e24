"""A decoder-only Transformer language model."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from lingo import config, core, decoding, layers, metrics, model
from lingo.core import NestedMap, context, kernels
from lingo.decoding import cache as cache_lib
from lingo.layers.attention import masks
from lingo.model import inference
from lingo.tasks.lm.frontend import Continuation


class LanguageModel(model.BaseTask):
  """Predicts `labels` from `ids`, both `[B, T]`, under `weights`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Delete('encoder', 'decoder')
    p.Define('vocab_size', 0, "The number of ids. Default: the input's tokenizer's.")
    p.Define('model_dim', 0, 'The width of the model.')
    p.Define('max_length', 0, "The longest context. Default: the input's seq_len.")
    p.Define('input_dropout_prob', 0.0, 'The dropout rate of the embeddings.')
    p.Define('tie_embeddings', True, 'Whether the softmax uses the embedding table.')
    p.Define('emb', layers.SimpleEmbeddingLayer.Params(), 'The token embedding.')
    p.Define(
      'position_emb',
      layers.LearnedPositionalEmbeddingLayer.Params(),
      'Positions to add to the embeddings; None if attention has its own.',
    )
    stack = layers.StackedTransformerLayers.Params().Set(final_layer_norm=True)
    p.Define('stack', stack, 'The Transformer layers.')
    p.Define('softmax', layers.SimpleFullSoftmax.Params(), 'The output layer.')
    p.Define('after_line_end', True, 'See this field of Continuation.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    vocab_size = p.vocab_size or self.input_generator.tokenizer.vocab_size
    self.max_length = p.max_length or self.input_generator.params.seq_len
    self.CreateChild(
      'emb', p.emb.Copy().Set(vocab_size=vocab_size, embedding_dim=p.model_dim)
    )
    if p.position_emb:
      positions = p.position_emb.Copy().Set(embedding_dim=p.model_dim)
      if 'max_length' in positions:
        positions.max_length = self.max_length
      self.CreateChild('position_emb', positions)
    dropout = layers.DropoutLayer.Params().Set(keep_prob=1 - p.input_dropout_prob)
    self.CreateChild('input_dropout', dropout)
    self.CreateChild(
      'stack', self._StackParams().Set(mdl_dim=p.model_dim, mask_self_atten=True)
    )
    softmax = p.softmax.Copy().Set(
      input_dim=p.model_dim,
      num_classes=vocab_size,
      tied_to='emb.wm' if p.tie_embeddings else '',
    )
    self.CreateChild('softmax', softmax)

  def _StackParams(self) -> config.InstantiableParams:
    return self.params.stack.Copy()

  def _Embed(self, theta: NestedMap, ids: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    x = self.emb.EmbLookup(theta.emb, ids)
    if self.params.position_emb:
      x += self.position_emb.FPropWithPosition(theta.position_emb, positions)
    return self.input_dropout.FProp(theta.input_dropout, x)

  def ComputePredictions(self, theta: NestedMap, input_batch: NestedMap) -> tf.Tensor:
    """Returns the features `[B, T, D]` that the softmax reads."""
    positions = tf.range(core.GetShape(input_batch.ids)[1])[None]
    mask = paddings = None
    if 'segment_ids' in input_batch:
      positions = input_batch.segment_pos
      mask = layers.SegmentMask(input_batch.segment_ids, causal=True)
      paddings = tf.cast(tf.equal(input_batch.segment_ids, 0), tf.float32)
    x = self._Embed(theta, input_batch.ids, positions)
    out = self.stack.FProp(theta.stack, x, paddings, segment_mask=mask)
    return out if paddings is None else out[0]

  def ComputeLoss(
    self, theta: NestedMap, predictions: tf.Tensor, input_batch: NestedMap
  ) -> tuple[dict[str, Any], dict[str, tf.Tensor]]:
    labels, weights = input_batch.labels, input_batch.weights
    out = self.softmax.FProp(
      theta.softmax, predictions, weights[..., None], labels[..., None]
    )
    results = {'loss': (out.avg_xent, out.total_weight)}
    if self.do_eval:
      right = tf.cast(tf.equal(out.per_example_argmax, labels), tf.float32) * weights
      accuracy = tf.math.divide_no_nan(tf.reduce_sum(right), out.total_weight)
      results['accuracy'] = accuracy, out.total_weight
    return results, {'xent': out.per_example_xent}

  def DerivedMetrics(self, means: Mapping[str, float]) -> dict[str, float]:
    return {'perplexity': math.exp(min(means['loss'], 700))}

  def Logits(self, theta: NestedMap, ids: tf.Tensor) -> tf.Tensor:
    """Returns `[B, T, V]`: at each step, the logits of the next token."""
    features = self.ComputePredictions(theta, NestedMap(ids=ids))
    return self.softmax.Logits(theta.softmax, features)

  def InitStates(self, theta: NestedMap, batch_size: Any, max_length: Any) -> NestedMap:
    return self.stack.InitStates(theta.stack, batch_size, max_length)

  def ExtendStep(
    self, theta: NestedMap, ids: tf.Tensor, cache: NestedMap, time_step: Any
  ) -> tuple[tf.Tensor, NestedMap]:
    """Takes the ids `[B]` of one step; returns the next logits `[B, V]` and the cache."""
    x, cache = self.Extend(theta, ids[:, None], cache, time_step)
    return self.softmax.Logits(theta.softmax, x[:, 0]), cache

  def Extend(
    self, theta: NestedMap, ids: tf.Tensor, cache: NestedMap, time_step: Any
  ) -> tuple[tf.Tensor, NestedMap]:
    """Reads `[B, T]` from `time_step`, a scalar or `[B]`; returns features and the cache."""
    x = self._Embed(theta, ids, masks.Positions(time_step, core.GetShape(ids)[1]))
    return self.stack.ExtendStep(theta.stack, x, None, None, cache, time_step)

  def Generate(self, theta: NestedMap, ids: tf.Tensor, **options: Any) -> tf.Tensor:
    """Fills each row of `ids` after its prompt; see `decoding.Sample`."""
    cache = empty = self.InitStates(theta, *core.GetShape(ids))
    first = 0
    is_compiled = (
      kernels.UnderXla() or context.Current().mesh
    )  # That needs fixed shapes.
    if inference.DecodesAsBuiltIn(self) and not is_compiled:
      first = tf.reduce_min(options['prompt_lengths']) - 1
      cache = tf.cond(
        first > 0,
        lambda: self.Extend(theta, ids[:, :first], empty, 0)[1],
        lambda: empty,
      )
    return decoding.Sample(
      lambda *step: self.ExtendStep(theta, *step),
      cache,
      ids,
      **options,
      first_step=first,
    )

  def _Extension(self) -> model.Subgraph:
    """Reads `lengths` ids of each row at `starts`, and gives the logits that follow."""

    def Empty(size: tf.Tensor) -> NestedMap:
      theta = self.MapWeights(lambda weight: tf.zeros([], weight.dtype))
      return self.InitStates(theta, size, size)

    size = tf.TensorSpec([], tf.int32)
    like = (
      tf.function(Empty, autograph=False).get_concrete_function(size).structured_outputs
    )
    held = {
      f'{cache_lib.PREFIX}{i}': tf.TensorSpec(cache_lib.FreeShape(x), x.dtype)
      for i, x in enumerate(tf.nest.flatten(like))
    }

    def Extend(
      theta: NestedMap, ids: Any, starts: Any, lengths: Any, **given: tf.Tensor
    ) -> dict[str, tf.Tensor]:
      cache = tf.nest.pack_sequence_as(like, [given[name] for name in held])
      x, cache = self.Extend(theta, ids, cache, starts)
      logits = self.softmax.Logits(
        theta.softmax, tf.gather(x, lengths - 1, batch_dims=1)
      )
      return dict(zip(held, tf.nest.flatten(cache), strict=True), logits=logits)

    vector, matrix = (tf.TensorSpec([None] * rank, tf.int32) for rank in (1, 2))
    feeds = {'ids': matrix, 'starts': vector, 'lengths': vector}
    return model.Subgraph(Extend, feeds | held)

  def Inference(self) -> dict[str, model.Subgraph]:
    ids = tf.TensorSpec([None, None], tf.int32)
    subgraphs = {
      'default': model.Subgraph(
        lambda theta, ids: {'logits': self.Logits(theta, ids)}, {'ids': ids}
      ),
      'generate': model.Subgraph(
        lambda theta, **feeds: {'ids': self.Generate(theta, **feeds)},
        {
          'ids': ids,
          'prompt_lengths': tf.TensorSpec([None], tf.int32),
          'seeds': tf.TensorSpec([None], tf.int64),
          'temperature': tf.TensorSpec([], tf.float32),
          'top_k': tf.TensorSpec([], tf.int32),
          'top_p': tf.TensorSpec([], tf.float32),
        },
      ),
    }
    # A subclass's own `generate` must not be passed by. Its stack may not decode at all.
    if inference.DecodesAsBuiltIn(self) and inference.Inherits(self, 'Inference'):
      with contextlib.suppress(AttributeError):
        subgraphs['extend'] = self._Extension()
    return subgraphs | inference.Embedding(
      self, lambda theta, ids, _: self.ComputePredictions(theta, NestedMap(ids=ids))
    )

  def FrontendParams(self) -> config.InstantiableParams:
    tokenizer = self.input_generator.tokenizer.params
    return Continuation.Params().Set(
      tokenizer=tokenizer,
      context=self.max_length,
      after_line_end=self.params.after_line_end,
    )

  def Decode(self, input_batch: NestedMap) -> NestedMap:
    """Continues the first half of each row greedily, and scores the whole row."""
    theta, ids = self.theta, input_batch.ids
    rows, length = core.GetShape(ids)
    prompt_lengths = tf.fill([rows], (length + 1) // 2)
    seeds = tf.zeros([rows], tf.int64)
    return NestedMap(
      ids=self.Generate(
        theta, ids, prompt_lengths=prompt_lengths, seeds=seeds, temperature=0.0
      ),
      prompt_lengths=prompt_lengths,
      xent=self.FPropTower(theta, input_batch)[1]['xent'],
      weights=input_batch.weights,
    )

  def CreateDecoderMetrics(self) -> dict[str, Any]:
    return {'loss': metrics.AverageMetric()}

  def PostProcessDecodeOut(
    self, decode_out_dict: Any, decode_metrics_dict: Mapping[str, Any]
  ) -> list[tuple[str, str]]:
    out, text = decode_out_dict, self.input_generator.tokenizer.DecodeDocument
    pairs = []
    for ids, n, xent, weights in zip(
      out.ids, out.prompt_lengths, out.xent, out.weights, strict=True
    ):
      if weights.any():
        decode_metrics_dict['loss'].Update(
          xent @ weights / weights.sum(), weights.sum()
        )
        added = text(ids[n:])
        pairs.append(
          (repr(text(ids[:n])), inference.Shown.Of(repr(added), hypothesis=added))
        )
    return pairs


def ModernParams(
  *,
  model_dim: int,
  hidden_dim: int,
  num_layers: int,
  num_heads: int,
  num_kv_heads: int = 0,
  epsilon: float = 1e-5,
) -> config.InstantiableParams:
  """A `LanguageModel` as Llama has it: RMS norms, rotary positions, SwiGLU, no biases."""
  p = LanguageModel.Params().Set(model_dim=model_dim, position_emb=None)
  p.softmax.use_bias = False
  norm = layers.LayerNorm.Params().Set(
    epsilon=epsilon, direct_scale=True, bias=False, center=False
  )
  p.stack.Set(
    num_layers=num_layers,
    num_atten_heads=num_heads,
    hidden_dim=hidden_dim,
    layernorm_tpl=norm,
  )
  layer = p.stack.transformer_layer_params_tpl
  layer.tr_atten_tpl.ln_tpl = norm.Copy()
  layer.tr_atten_tpl.atten_tpl.Set(
    num_kv_heads=num_kv_heads,
    use_bias=False,
    enable_per_dim_scale=False,
    rope_tpl=layers.RotaryPositionalEmbeddingLayer.Params(),
  )
  layer.tr_fflayer_tpl.Set(ln_tpl=norm.Copy(), gated=True, activation='SWISH')
  layer.tr_fflayer_tpl.fflayer_tpl.has_bias = False
  return p
