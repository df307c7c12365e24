"""RoBERTa and XLM-R: BERT, with positions that start after the padding id."""

from typing import Any

from lingo import config
from lingo.tasks import bert
from lingo.tasks.pretrained import bert as bert_family
from lingo.tasks.pretrained import family, sentences
from lingo.tasks.pretrained.family import Dense, Entry, Head, Norm, Settings

_UNUSED = ('embeddings.position_ids', 'pooler.*')


def _Heads(name: str) -> dict[type, Head]:
  return {
    bert.MaskedLanguageModel: Head(
      f'{name}ForMaskedLM', 'bert.text.MaskedLm', ignore=_UNUSED
    ),
    bert.Classifier: Head(
      f'{name}ForSequenceClassification',
      'bert.text.Classifier',
      fresh=('softmax',),
      optional=('pooler',),
      ignore=(*_UNUSED, 'lm_head.*', 'classifier.*'),
      table=bert_family.ClassifierTable('classifier.dense', 'classifier.out_proj'),
    ),
    bert.Tagger: bert_family.TaggerHead(name, 'lm_head.*'),
    bert.SentenceEncoder: sentences.Head(f'{name}Model', 'lm_head.*', 'classifier.*'),
  }


class Roberta(bert_family.Bert):
  MODEL_TYPE = 'roberta'
  DEFAULTS = {**bert_family.Bert.DEFAULTS, 'vocab_size': 50265, 'pad_token_id': 1}
  HEADS = _Heads('Roberta')
  TOKENS = {
    'cls_token': '<s>',
    'sep_token': '</s>',
    **{f'{name}_token': f'<{name}>' for name in ('unk', 'pad', 'mask')},
  }
  TOKENIZER = {'pair_separators': 2}
  PREFIX = 'roberta.'
  COPIES = {
    'embeddings.word_embeddings.weight': ['lm_head.decoder.weight'],
    'lm_head.bias': ['lm_head.decoder.bias'],
  }
  TABLE = {
    **bert_family.EncoderTable(PREFIX),
    **Dense('transform', 'lm_head.dense'),
    **Norm('transform_ln', 'lm_head.layer_norm'),
    'softmax.bias_0': Entry('lm_head.bias'),
  }

  def EncoderParams(self, c: Settings) -> config.InstantiableParams:
    p, first = super().EncoderParams(c), c['pad_token_id'] + 1
    return p.Set(first_position=first, max_length=p.max_length - first)

  def TaskParams(self, task: type, c: Settings) -> config.InstantiableParams:
    p = super().TaskParams(task, c)
    if task is bert.MaskedLanguageModel:  # Whatever the layers have.
      p.transform.activation = family.Activation('gelu')
    return p

  def SettingsOf(self, task: Any) -> Settings:
    first = task.encoder.params.first_position
    return super().SettingsOf(task) | {'pad_token_id': max(1, first - 1)}


class XlmRoberta(Roberta):
  MODEL_TYPE = 'xlm-roberta'
  HEADS = _Heads('XLMRoberta')
