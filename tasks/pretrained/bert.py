"""BERT: a masked language model, a classifier, a tagger or a sentence encoder."""

from collections.abc import Mapping, Sequence
from typing import Any

from lingo import config, core, layers
from lingo.tasks import bert
from lingo.tasks.pretrained import family, sentences
from lingo.tasks.pretrained.family import Attention, Dense, Entry, Head, Norm, Settings

LAYER = 'encoder.stack.x_layers[{}]'
_UNUSED = ('embeddings.position_ids', 'cls.seq_relationship.*')


def EncoderTable(prefix: str) -> dict[str, Entry]:
  theirs, embeddings = f'{prefix}encoder.layer.{{}}', f'{prefix}embeddings'
  return {
    'encoder.emb.wm': Entry(f'{embeddings}.word_embeddings.weight'),
    'encoder.position_emb.w': Entry(f'{embeddings}.position_embeddings.weight'),
    'encoder.type_emb.wm': Entry(f'{embeddings}.token_type_embeddings.weight'),
    **Norm('encoder.emb_ln', f'{embeddings}.LayerNorm'),
    **Attention(
      f'{LAYER}.self_atten.atten',
      f'{theirs}.attention',
      'self.query self.key self.value output.dense',
    ),
    **Norm(f'{LAYER}.self_atten.layer_norm', f'{theirs}.attention.output.LayerNorm'),
    **Dense(f'{LAYER}.fflayer.fflayer.fc[0]', f'{theirs}.intermediate.dense'),
    **Dense(f'{LAYER}.fflayer.fflayer.fc[1]', f'{theirs}.output.dense'),
    **Norm(f'{LAYER}.fflayer.layer_norm', f'{theirs}.output.LayerNorm'),
  }


def TaggerHead(name: str, *unused: str) -> Head:
  table = ClassifierTable('', 'classifier')
  return Head(
    f'{name}ForTokenClassification',
    'bert.text.Tagger',
    fresh=('softmax',),
    ignore=('embeddings.position_ids', 'pooler.*', 'classifier.*', *unused),
    table={path: x for path, x in table.items() if path.startswith('softmax')},
  )


def ClassifierTable(pooler: str, last: str) -> dict[str, Entry]:
  return {
    **Dense('pooler', pooler),
    'softmax.weight_0': Entry(f'{last}.weight', transposed=True),
    'softmax.bias_0': Entry(f'{last}.bias'),
  }


class Bert(family.Family):
  MODEL_TYPE = 'bert'
  DEFAULTS = {
    'vocab_size': 30522,
    'max_position_embeddings': 512,
    'type_vocab_size': 2,
    'hidden_size': 768,
    'intermediate_size': 3072,
    'num_hidden_layers': 12,
    'num_attention_heads': 12,
    'hidden_act': 'gelu',
    'layer_norm_eps': 1e-12,
    'hidden_dropout_prob': 0.1,
    'attention_probs_dropout_prob': 0.1,
    'initializer_range': 0.02,
  }
  FIXED = {
    'add_cross_attention': False,
    'is_decoder': False,
    'position_embedding_type': 'absolute',
    'tie_word_embeddings': True,
  }
  PUBLISHED = {'google-bert/bert-base-uncased': {}}
  HEADS = {
    bert.MaskedLanguageModel: Head(
      'BertForMaskedLM',
      'bert.text.MaskedLm',
      ignore=(*_UNUSED, 'pooler.*', 'cls.predictions.decoder.*'),
    ),
    bert.Classifier: Head(
      'BertForSequenceClassification',
      'bert.text.Classifier',
      fresh=('softmax',),
      optional=('pooler',),
      ignore=(*_UNUSED, 'cls.predictions.*', 'classifier.*'),
      table=ClassifierTable('bert.pooler.dense', 'classifier'),
    ),
    bert.Tagger: TaggerHead('Bert', 'cls.*'),
    bert.SentenceEncoder: sentences.Head('BertModel', 'cls.*', 'classifier.*'),
  }
  TOKENS = {
    f'{x.lower()}_token': f'[{x}]' for x in ('UNK', 'CLS', 'SEP', 'PAD', 'MASK')
  }
  ROLES = ('unk_token', 'cls_token', 'sep_token')
  TOKENIZER = {}
  FRAME = (['sos_id'], ['eos_id'])
  PREFIX = 'bert.'
  TABLE = {
    **EncoderTable(PREFIX),
    **Dense('transform', 'cls.predictions.transform.dense'),
    **Norm('transform_ln', 'cls.predictions.transform.LayerNorm'),
    'softmax.bias_0': Entry('cls.predictions.bias'),
  }

  def Read(self, given: Mapping[str, Any], source: str) -> Settings:
    is_bare = given.get('architectures') == [
      self.HEADS[bert.SentenceEncoder].architecture
    ]
    return super().Read(given, source) | (sentences.Read(source) if is_bare else {})

  def EncoderParams(self, c: Settings) -> config.InstantiableParams:
    norm = layers.LayerNorm.Params().Set(epsilon=c['layer_norm_eps'], direct_scale=True)
    p = bert.Encoder.Params().Set(
      vocab_size=c['vocab_size'],
      model_dim=c['hidden_size'],
      max_length=c['max_position_embeddings'],
      num_token_types=c['type_vocab_size'],
      input_dropout_prob=c['hidden_dropout_prob'],
      ln_tpl=norm,
    )
    p.stack.Set(
      num_layers=c['num_hidden_layers'],
      num_atten_heads=c['num_attention_heads'],
      hidden_dim=c['intermediate_size'],
    )
    family.ConfigureBlocks(
      p.stack,
      norm=norm,
      pre_layer_norm=False,
      activation=c['hidden_act'],
      atten_dropout=c['attention_probs_dropout_prob'],
      residual_dropout=c['hidden_dropout_prob'],
    )
    return p

  def TaskParams(self, task: Any, c: Settings) -> config.InstantiableParams:
    p = task.Params().Set(encoder=self.EncoderParams(c))
    if task is bert.MaskedLanguageModel:
      p.transform.activation = family.Activation(c['hidden_act'])
    elif task is bert.SentenceEncoder:
      sentences.Configure(p, c)
    else:
      p.Set(
        dropout_prob=c['hidden_dropout_prob'],
        params_init=core.WeightInit.Gaussian(c['initializer_range']),
      )
    return p

  def SettingsOf(self, task: Any) -> Settings:
    encoder, blocks = task.encoder.params, family.Blocks(task.encoder.stack)
    settings = {
      'vocab_size': encoder.vocab_size,
      'max_position_embeddings': encoder.max_length + encoder.first_position,
      'type_vocab_size': encoder.num_token_types or 1,
      'hidden_size': blocks.width,
      'intermediate_size': blocks.hidden_dim,
      'num_hidden_layers': blocks.num_layers,
      'num_attention_heads': blocks.num_heads,
      'hidden_act': blocks.activation,
      'layer_norm_eps': blocks.epsilon,
      'hidden_dropout_prob': blocks.residual_dropout,
      'attention_probs_dropout_prob': blocks.atten_dropout,
    }
    classes: Sequence[str] = getattr(task.input_generator, 'class_names', ())
    if classes:
      settings['id2label'] = {str(i): name for i, name in enumerate(classes)}
      settings['label2id'] = {name: i for i, name in enumerate(classes)}
    return settings

  def Files(self, task: Any) -> dict[str, Any]:
    return sentences.Files(task) if isinstance(task, bert.SentenceEncoder) else {}
