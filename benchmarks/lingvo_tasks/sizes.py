"""Lingvo's experiments with other paths and sizes. Written for Lingvo; lingo ports it."""

import os

from lingvo.tasks.asr.params import librispeech
from lingvo.tasks.lm.params import one_billion_wds, synthetic_packed_input
from lingvo.tasks.mt import base_config
from lingvo.tasks.mt.params import wmtm16_en_de
from lingvo.tasks.punctuator.params import codelab

DATA = os.environ['LINGVO_TASKS_DATA']


class Translator(wmtm16_en_de.WmtCaptionEnDeTransformer):
  """The whole model, on batches of a quarter of the size."""

  DATADIR = DATA

  def Train(self):
    p = super().Train()
    return p.Set(bucket_batch_limit=[n // 4 for n in p.bucket_batch_limit])

  def Dev(self):
    p = self._CommonInputParams(is_eval=True)
    return p.Set(file_pattern=super().Dev().file_pattern)

  def Test(self):
    return self.Dev().Set(file_pattern=super().Test().file_pattern)

  def Task(self):
    p = super().Task()
    p.decoder.target_seq_len = 80
    return p


class Punctuator(codelab.RNMTModel):
  """Two layers of 128 units on each side."""

  _DATADIR, _VOCAB_FILE, _VOCAB_SIZE = DATA, f'{DATA}/wpm-ende-2k.voc', 2000

  def Train(self):
    p = super().Train().Set(source_max_length=32, target_max_length=32)
    return p.Set(bucket_upper_bound=[30], bucket_batch_limit=[32])

  def Dev(self):
    p = self.Train()
    p.file_datasource.file_pattern = super().Test().file_datasource.file_pattern
    return p

  Test = Dev

  def Task(self):
    big = super().Task()
    p = base_config.SetupRNMTParams(
      *(big.cls.Params(), big.name, self._VOCAB_SIZE, 128, 128, 4, 2, 2),
      *(3e-3, 500, 400000, 1200000, 0.5, 0.1, 0.1, 0.1, 1e-5),
      num_hyps_per_beam=4,
      adam_beta2=0.98,
      adam_epsilon=1e-6,
    )
    p.decoder.Set(rnn_cell_dim=128, target_seq_len=40)
    return p


class LanguageModel(one_billion_wds.WordLevelOneBwdsSimpleSampledSoftmax):
  WORD_VOCAB, VOCAB_SIZE, MAX_TOKENS = f'{DATA}/words.txt', 4096, 32
  EMBEDDING_DIM, RNN_STATE_DIM, NUM_SAMPLED = 64, 128, 256

  def Train(self):
    p = (
      super().Train().Set(file_pattern=f'text:{DATA}/train.txt', file_buffer_size=29000)
    )
    return p.Set(bucket_upper_bound=[256], bucket_batch_limit=[64])

  def Dev(self):
    return self.Train().Set(file_pattern=f'text:{DATA}/test.txt')

  Test = Dev


class Recognizer(librispeech.Librispeech960Grapheme):
  GRAPHEME_TARGET_SEQUENCE_LENGTH = 8

  def _Digits(self, p, split):
    p.file_datasource.Set(file_pattern_prefix=DATA, file_pattern=f'{split}.digits-*')
    return p.Set(bucket_upper_bound=[40, 60, 240], bucket_batch_limit=[16, 16, 16])

  def Train(self):
    return self._Digits(super().Train(), 'train').Set(num_samples=0)

  def Dev(self):
    return self._Digits(super().Test(), 'test').Set(num_samples=0)

  def Test(self):
    p = self.Dev()
    p.tokenizer.append_eos = False  # Or each reference would end in the text `</s>`.
    return p

  def Task(self):
    p = super().Task()
    p.encoder.Set(lstm_cell_size=48, num_lstm_layers=2)
    p.encoder.conv_filter_shapes = [(3, 3, 1, 8), (3, 3, 8, 8)]
    p.encoder.cnn_tpl.bn_decay = p.encoder.proj_tpl.bn_params.decay = 0.95
    p.decoder.Set(rnn_cell_dim=64, source_dim=96)
    p.train.learning_rate = 2e-3
    return p


class DenseLm(synthetic_packed_input.DenseLm8B2x2):
  SEQUENCE_LENGTH, HIDDEN_DIM, MODEL_DIM, VOCAB_SIZE = 16, 256, 128, 256
  NUM_HEADS, ATTENTION_KEY_VALUE_DIM, NUM_TRANSFORMER_LAYERS = 8, 16, 2

  def Dev(self):
    return self.Train().Set(num_samples=16)
