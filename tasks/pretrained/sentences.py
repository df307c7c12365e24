"""The files in which sentence-transformers says how an encoder's outputs are pooled."""

import re
from typing import Any

from lingo import config, errors, hub
from lingo.tasks.pretrained import family

_MODES = {'cls': 'cls_token', 'mean': 'mean_tokens', 'max': 'max_tokens'}
_MODULES = ('Transformer', 'Pooling', 'Normalize')


def Head(architecture: str, *ignore: str) -> family.Head:
  unused = ('embeddings.position_ids', 'pooler.*', *ignore)
  return family.Head(
    architecture, 'bert.text.MaskedLm', ignore=unused, has_prefix=False
  )


def Read(source: str) -> family.Settings:
  """Returns what `Configure` needs. A model with no such files is pooled by the mean."""
  if not (path := hub.FindFile(source, 'modules.json')):
    return {}
  modules = [x if isinstance(x, dict) else {} for x in hub.ReadJson(path, list)]
  kinds = tuple(str(x.get('type')).rpartition('.')[2] for x in modules)
  folder = str(modules[1].get('path')) if kinds[:2] == _MODULES[:2] else ''
  if kinds not in (_MODULES, _MODULES[:2]) or not re.fullmatch(r'\w+', folder):
    return {'unsupported': f'the modules {list(kinds)}'}
  pooling = hub.ReadJson(hub.File(source, f'{folder}/config.json'))
  chosen = [k.removeprefix('pooling_mode_') for k, x in pooling.items() if x is True]
  chosen = [x for x in chosen if x != 'include_prompt'] or [pooling.get('pooling_mode')]
  modes = [ours for ours, theirs in _MODES.items() if chosen in ([ours], [theirs])]
  limits = hub.OptionalJson(source, 'sentence_bert_config.json')
  if not modes or limits.get('do_lower_case'):
    return {'unsupported': 'do_lower_case' if modes else f'the pooling {chosen}'}
  path = hub.OptionalFile(source, 'config_sentence_transformers.json', is_rare=True)
  more = hub.ReadJson(path) if path else {}
  has_prompt = (more.get('prompts') or {}).get(more.get('default_prompt_name'))
  if has_prompt or more.get('truncate_dim'):
    return {'unsupported': 'default_prompt_name' if has_prompt else 'truncate_dim'}
  # Newer versions keep the limit only in the tokenizer's settings.
  most = limits.get('max_seq_length') or hub.OptionalJson(
    source, 'tokenizer_config.json'
  ).get('model_max_length')
  return {
    'pooling': modes[0],
    'normalize': kinds == _MODULES,
    'max_seq_length': most,
  }


def Configure(p: config.Params, c: family.Settings) -> None:
  if 'unsupported' in c:
    raise errors.ConfigError(
      f'A sentence encoder with {c["unsupported"]} cannot be imported. lingo has '
      f'{", ".join(_MODES)} pooling, and may then normalise.'
    )
  p.Set(
    pooling=c.get('pooling', 'mean'),
    normalize=c.get('normalize', False),
    max_length=min(c.get('max_seq_length') or 0, p.encoder.max_length),
  )


def Files(task: Any) -> dict[str, Any]:
  p = task.params
  modules = [
    {
      'idx': i,
      'name': str(i),
      'path': f'{i}_{kind}' if i else '',
      'type': f'sentence_transformers.models.{kind}',
    }
    for i, kind in enumerate(_MODULES[: 2 + p.normalize])
  ]
  pooling = {f'pooling_mode_{x}': mode == p.pooling for mode, x in _MODES.items()}
  return {
    'modules.json': modules,
    '1_Pooling/config.json': {'word_embedding_dimension': p.encoder.model_dim}
    | pooling,
    'sentence_bert_config.json': {'max_seq_length': task.max_length},
  }
