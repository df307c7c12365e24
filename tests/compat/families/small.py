"""Written for Lingvo: tiny experiments on its own task code, with made-up batches."""

import lingvo.compat as tf
import numpy as np
from lingvo.core import (
  base_input_generator,
  base_model_params,
  gshard_builder,
  layers,
  optimizer,
  py_utils,
  schedule,
)
from lingvo.tasks.asr import model as asr
from lingvo.tasks.lm import layers as lm_layers
from lingvo.tasks.lm import model as lm
from lingvo.tasks.mt import base_config, input_generator
from lingvo.tasks.mt import model as mt
from lingvo.tasks.punctuator import model as punctuator

Map = py_utils.NestedMap
VOCAB = 32


class Batch(base_input_generator.BaseSequenceInputGenerator):
  """The same four sequences at every step."""

  @classmethod
  def Params(cls):
    p = super().Params().Set(num_samples=4, source_max_length=8, target_max_length=8)
    p.Define('kind', 'text', "'text', 'speech', 'lm' or 'packed'.")
    p.tokenizer.vocab_size = VOCAB
    return p.Set(bucket_upper_bound=[8], bucket_batch_limit=[4])

  def _InputBatch(self):
    random, kind = np.random.RandomState(0), self.params.kind
    lengths = np.array([5, 3, 4, 2])[:, None]
    paddings = np.float32(np.arange(5) >= lengths)
    words = np.int32(random.randint(5, VOCAB, [4, 5]))
    labels = np.int32(np.where(np.arange(5) >= lengths - 1, 2, words))
    ids = np.concatenate([np.ones([4, 1], np.int32), labels[:, :-1]], 1)
    batch = Map(ids=ids, labels=labels, paddings=paddings, weights=1 - paddings)
    if kind == 'lm':
      batch.word_count = np.int32(lengths[:, 0])
    elif kind == 'packed':
      segments = {'segment_ids': 1 - paddings, 'segment_pos': np.arange(5) + 0 * ids}
      batch = Map(tgt=Map(ids=ids, labels=labels, **segments).Transform(np.int32))
    elif kind == 'speech':
      frames = np.float32(random.randn(4, 20, 8, 1))
      batch = Map(src=Map(src_inputs=frames, paddings=paddings.repeat(4, 1)), tgt=batch)
      batch.sample_ids = np.arange(4, dtype=np.int32)[:, None]
    else:
      batch = Map(src=Map(ids=labels, paddings=paddings), tgt=batch)
    return batch.Transform(tf.constant)


class _Small(base_model_params.SingleTaskModelParams):
  KIND = 'text'

  def Train(self):
    return Batch.Params().Set(kind=self.KIND)

  def Dev(self):
    return self.Train()


class Serving(mt.TransformerModel):
  """Lingvo's translator has no subgraphs of its own."""

  def Inference(self):
    ids, paddings = (tf.placeholder(x, [None, None]) for x in (tf.int32, tf.float32))
    source = self.enc.FPropDefaultTheta(Map(ids=ids, paddings=paddings))
    scores = self.dec.BeamSearchDecode(source).topk_scores
    return {'default': ({'scores': scores}, {'ids': ids, 'paddings': paddings})}


class Translator(_Small):
  def Task(self):
    p = base_config.SetupTransformerParams(
      Serving.Params(), 'translator', VOCAB, 8, 12, 2, 1, 0.3, 10
    )
    p.decoder.target_seq_len = 6
    return p


class Punctuator(_Small):
  def Task(self):
    p = base_config.SetupRNMTParams(
      *(punctuator.RNMTModel.Params(), 'rnmt', VOCAB, 8, 8, 2, 2, 2),
      *(0.02, 1, 1000, 2000, 0.5, 0.1, 0.1, 0.1, 1e-5),
      num_hyps_per_beam=3,
    )
    p.decoder.Set(rnn_cell_dim=8, target_seq_len=6)
    return p


class LanguageModel(_Small):
  KIND = 'lm'

  def Task(self):
    p = lm.LanguageModel.Params().Set(name='lm')
    p.lm = lm_layers.RnnLm.CommonParams(VOCAB, 6, 2, 6, 8, residual_start=1)
    p.lm.softmax = layers.SimpleFullSoftmax.Params().Set(
      input_dim=6, num_classes=VOCAB, num_sampled=8, num_shards=2
    )
    p.train.Set(
      learning_rate=0.02, max_lstm_gradient_norm=16, l2_regularizer_weight=None
    )
    return p


class Recognizer(_Small):
  KIND = 'speech'

  def Task(self):
    p = asr.AsrModel.Params().Set(name='speech')
    p.encoder.Set(input_shape=[None, None, 8, 1], lstm_cell_size=4, num_lstm_layers=2)
    p.encoder.Set(conv_filter_shapes=[(3, 3, 1, 2), (3, 3, 2, 2)], pad_steps=2)
    p.encoder.Set(num_conv_lstm_layers=1, use_specaugment=True)
    p.decoder.Set(rnn_cell_dim=6, source_dim=8, emb_dim=4, target_seq_len=6)
    p.decoder.use_while_loop_based_unrolling = False
    p.decoder.attention.hidden_dim, p.decoder.beam_search.num_hyps_per_beam = 4, 3
    p.decoder.emb.vocab_size = p.decoder.softmax.num_classes = VOCAB
    p.train.Set(learning_rate=0.05, lr_schedule=schedule.Constant.Params())
    return p


class DenseLm(_Small):
  KIND = 'packed'

  def Task(self):
    p = gshard_builder.UniTransformer.Params().Set(name='dense', gated_gelu=True)
    p.builder = gshard_builder.DenseBuilder.Params().Set(
      model_dim=8,
      ff_dim=12,
      attention_num_heads=2,
      attention_key_value_dim=4,
      attention_combine_dims=True,
      relative_attention_type='bias',
      relative_attention_num_buckets=8,
      relative_attention_max_distance=16,
      device_mesh_shape=[1, 1],
      num_devices=1,
    )
    p.Set(batch_size=4, sequence_length=5, max_length=5, num_transformer_layers=1)
    p.Set(vocab_size=VOCAB, positional_embedding=False)
    p.train.optimizer = optimizer.XLAShardingAdafactor.Params()
    p.train.Set(learning_rate=0.05, lr_schedule=schedule.Constant.Params())
    return p


class FromRecords(Translator):
  """Batches of many shapes, from train.tfrecords."""

  DATADIR = ''

  def Train(self):
    p = input_generator.NmtInput.Params()
    p.tokenizer = Batch.Params().tokenizer
    p.file_pattern = f'tfrecord:{self.DATADIR}/train.tfrecords'
    return p.Set(bucket_upper_bound=[4, 9], bucket_batch_limit=[6, 4])
