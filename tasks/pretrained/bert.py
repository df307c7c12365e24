"""BERT, as a masked language model or a classifier."""

from lingo import config, core, layers
from lingo.tasks import bert
from lingo.tasks.pretrained import architecture
from lingo.tasks.pretrained.architecture import Dense, Entry, Head, Norm, Settings

_LAYER, _THEIRS = 'encoder.stack.x_layers[{}]', 'encoder.layer.{}'
_ATTEN, _FF = f'{_LAYER}.self_atten', f'{_LAYER}.fflayer'


def _Encoder(c: Settings) -> config.InstantiableParams:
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
  architecture.ConfigureBlocks(
    p.stack,
    norm=norm,
    pre_layer_norm=False,
    activation=c['hidden_act'],
    atten_dropout=c['attention_probs_dropout_prob'],
    residual_dropout=c['hidden_dropout_prob'],
  )
  return p


def _MaskedLanguageModel(c: Settings) -> config.InstantiableParams:
  p = bert.MaskedLanguageModel.Params().Set(encoder=_Encoder(c))
  p.transform.activation = architecture.Activation(c['hidden_act'])
  return p


def _Classifier(c: Settings) -> config.InstantiableParams:
  return bert.Classifier.Params().Set(
    encoder=_Encoder(c),
    dropout_prob=c['hidden_dropout_prob'],
    params_init=core.WeightInit.Gaussian(c['initializer_range']),
  )


_UNUSED = ('embeddings.position_ids', 'cls.seq_relationship.*')

ARCHITECTURE = architecture.Architecture(
  defaults={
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
  },
  fixed={
    'add_cross_attention': False,
    'is_decoder': False,
    'position_embedding_type': 'absolute',
    'tie_word_embeddings': True,
  },
  published={'google-bert/bert-base-uncased': {}},
  heads={
    bert.MaskedLanguageModel: Head(
      _MaskedLanguageModel, ignore=(*_UNUSED, 'pooler.*', 'cls.predictions.decoder.*')
    ),
    bert.Classifier: Head(
      _Classifier, fresh=('softmax',), ignore=(*_UNUSED, 'cls.predictions.*')
    ),
  },
  tokens={
    'unk_token': ('unk_token', '[UNK]'),
    'sos_token': ('cls_token', '[CLS]'),
    'eos_token': ('sep_token', '[SEP]'),
  },
  prefix='bert.',
  table={
    'encoder.emb.wm': Entry('embeddings.word_embeddings.weight'),
    'encoder.position_emb.w': Entry('embeddings.position_embeddings.weight'),
    'encoder.type_emb.wm': Entry('embeddings.token_type_embeddings.weight'),
    **Norm('encoder.emb_ln', 'embeddings.LayerNorm'),
    **Dense(
      f'{_ATTEN}.atten.query', f'{_THEIRS}.attention.self.query', transposed=True
    ),
    **Dense(f'{_ATTEN}.atten.key', f'{_THEIRS}.attention.self.key', transposed=True),
    **Dense(
      f'{_ATTEN}.atten.value', f'{_THEIRS}.attention.self.value', transposed=True
    ),
    **Dense(f'{_ATTEN}.atten.post', f'{_THEIRS}.attention.output.dense'),
    **Norm(f'{_ATTEN}.layer_norm', f'{_THEIRS}.attention.output.LayerNorm'),
    **Dense(f'{_FF}.fflayer.fc[0]', f'{_THEIRS}.intermediate.dense', transposed=True),
    **Dense(f'{_FF}.fflayer.fc[1]', f'{_THEIRS}.output.dense', transposed=True),
    **Norm(f'{_FF}.layer_norm', f'{_THEIRS}.output.LayerNorm'),
    **Dense('pooler', 'pooler.dense', transposed=True),
    **Dense('transform', 'cls.predictions.transform.dense', transposed=True),
    **Norm('transform_ln', 'cls.predictions.transform.LayerNorm'),
    'softmax.bias_0': Entry('cls.predictions.bias'),
  },
)
