"""DistilBERT: BERT under other names, with no token types."""

from typing import Any

from lingo import config
from lingo.tasks import bert
from lingo.tasks.pretrained import bert as bert_family
from lingo.tasks.pretrained import sentences
from lingo.tasks.pretrained.bert import LAYER, Bert
from lingo.tasks.pretrained.family import Attention, Dense, Entry, Head, Norm, Settings

_THEIRS = 'distilbert.transformer.layer.{}'
_UNUSED = ('embeddings.position_ids',)
# BERT's name for each setting.
_NAMES = {
  'vocab_size': 'vocab_size',
  'max_position_embeddings': 'max_position_embeddings',
  'dim': 'hidden_size',
  'hidden_dim': 'intermediate_size',
  'n_layers': 'num_hidden_layers',
  'n_heads': 'num_attention_heads',
  'activation': 'hidden_act',
  'dropout': 'hidden_dropout_prob',
  'attention_dropout': 'attention_probs_dropout_prob',
  'initializer_range': 'initializer_range',
}


class DistilBert(Bert):
  MODEL_TYPE = 'distilbert'
  DEFAULTS = {
    **{ours: Bert.DEFAULTS[theirs] for ours, theirs in _NAMES.items()},
    'n_layers': 6,
    'seq_classif_dropout': 0.2,
  }
  FIXED = {'tie_word_embeddings': True}
  HEADS = {
    bert.MaskedLanguageModel: Head(
      'DistilBertForMaskedLM', 'bert.text.MaskedLm', ignore=_UNUSED
    ),
    bert.Classifier: Head(
      'DistilBertForSequenceClassification',
      'bert.text.Classifier',
      fresh=('softmax',),
      optional=('pooler',),
      ignore=(*_UNUSED, 'vocab_*', 'classifier.*'),
      table=bert_family.ClassifierTable('pre_classifier', 'classifier'),
    ),
    bert.Tagger: bert_family.TaggerHead('DistilBert', 'vocab_*', 'pre_classifier.*'),
    bert.SentenceEncoder: sentences.Head('DistilBertModel', 'vocab_*', '*classifier.*'),
  }
  PREFIX = 'distilbert.'
  COPIES = {'embeddings.word_embeddings.weight': ['vocab_projector.weight']}
  TABLE = {
    **{k: x for k, x in bert_family.EncoderTable(PREFIX).items() if LAYER not in k},
    **Attention(
      f'{LAYER}.self_atten.atten', f'{_THEIRS}.attention', 'q_lin k_lin v_lin out_lin'
    ),
    **Norm(f'{LAYER}.self_atten.layer_norm', f'{_THEIRS}.sa_layer_norm'),
    **Dense(f'{LAYER}.fflayer.fflayer.fc[0]', f'{_THEIRS}.ffn.lin1'),
    **Dense(f'{LAYER}.fflayer.fflayer.fc[1]', f'{_THEIRS}.ffn.lin2'),
    **Norm(f'{LAYER}.fflayer.layer_norm', f'{_THEIRS}.output_layer_norm'),
    **Dense('transform', 'vocab_transform'),
    **Norm('transform_ln', 'vocab_layer_norm'),
    'softmax.bias_0': Entry('vocab_projector.bias'),
  }

  def TaskParams(self, task: type, c: Settings) -> config.InstantiableParams:
    renamed = {_NAMES.get(key, key): value for key, value in c.items()}
    p = super().TaskParams(task, {**Bert.DEFAULTS, **renamed, 'type_vocab_size': 0})
    p.encoder.stack.transformer_layer_params_tpl.tr_atten_tpl.residual_dropout_prob = (
      0.0
    )
    if task is bert.Classifier:
      p.pooler.activation, p.dropout_prob = 'RELU', c['seq_classif_dropout']
    return p

  def SettingsOf(self, task: Any) -> Settings:
    found = super().SettingsOf(task)
    found['hidden_dropout_prob'] = task.encoder.params.input_dropout_prob
    names = {**_NAMES, 'id2label': 'id2label', 'label2id': 'label2id'}
    return {ours: found[theirs] for ours, theirs in names.items() if theirs in found}
