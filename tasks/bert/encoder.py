"""BERT's embeddings and Transformer layers."""

from typing import Any

import tensorflow as tf

from lingo import config, core, layers, model
from lingo.model import inference

# What `Encoder.FProp` takes, as the feeds of a subgraph.
FEEDS = {
  'ids': tf.TensorSpec([None, None], tf.int32),
  'paddings': tf.TensorSpec([None, None], tf.float32),
  'type_ids': tf.TensorSpec([None, None], tf.int32),
}


class Encoder(core.BaseLayer):
  """Gives each token a vector that depends on the whole row."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('vocab_size', 0, 'The number of ids.')
    p.Define('model_dim', 0, 'The width of the embeddings and the layers.')
    p.Define('max_length', 512, 'The number of positions.')
    p.Define('num_token_types', 2, 'How many texts a row can tell apart, if any.')
    p.Define(
      'first_position', 0, "The row of the positions' table for the first token."
    )
    p.Define('input_dropout_prob', 0.0, 'The dropout rate of the embeddings.')
    p.Define('emb', layers.SimpleEmbeddingLayer.Params(), 'The token embedding.')
    p.Define('ln_tpl', layers.LayerNorm.Params(), 'The norm of the embeddings.')
    p.Define(
      'stack', layers.StackedTransformerLayers.Params(), 'The Transformer layers.'
    )
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    positions = layers.LearnedPositionalEmbeddingLayer.Params().Set(
      max_length=p.first_position + p.max_length, embedding_dim=p.model_dim
    )
    table = p.emb.Copy().Set(embedding_dim=p.model_dim)
    dropout = layers.DropoutLayer.Params().Set(keep_prob=1 - p.input_dropout_prob)
    self.CreateChild('emb', table.Set(vocab_size=p.vocab_size))
    self.CreateChild('position_emb', positions)
    if p.num_token_types:
      self.CreateChild('type_emb', table.Set(vocab_size=p.num_token_types))
    self.CreateChild('emb_ln', p.ln_tpl.Copy().Set(input_dim=p.model_dim))
    self.CreateChild('input_dropout', dropout)
    self.CreateChild('stack', p.stack.Copy().Set(mdl_dim=p.model_dim))

  def FProp(
    self,
    theta: core.NestedMap,
    ids: tf.Tensor,
    paddings: tf.Tensor,
    type_ids: tf.Tensor,
  ) -> tf.Tensor:
    """Takes three `[B, T]`, and returns `[B, T, D]`."""
    p = self.params
    x = self.emb.EmbLookup(theta.emb, ids)
    if p.num_token_types:  # With only one, a second text is of that type too.
      types = type_ids if p.num_token_types > 1 else tf.zeros_like(type_ids)
      x += self.type_emb.EmbLookup(theta.type_emb, types)
    end = p.first_position + core.GetShape(ids)[1]
    x += self.position_emb.FProp(theta.position_emb, end)[p.first_position :]
    x = self.input_dropout.FProp(
      theta.input_dropout, self.emb_ln.FProp(theta.emb_ln, x)
    )
    return self.stack.FProp(theta.stack, x, paddings)[0]


def Embedding(task: Any) -> dict[str, model.Subgraph]:
  """The subgraph `embed` of a task whose child `encoder` is an `Encoder`."""
  return inference.Embedding(
    task,
    lambda theta, ids, paddings: task.encoder.FProp(
      theta.encoder, ids, paddings, tf.zeros_like(ids)
    ),
  )
