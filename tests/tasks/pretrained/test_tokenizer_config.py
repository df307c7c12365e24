"""The ids are those of transformers 5.27.1's AutoTokenizer, on the same folders."""

import json

import pytest

import tiny_pretrained
from lingo import config
from lingo.tasks import pretrained

BERT, GPT2 = tiny_pretrained.WriteBert, tiny_pretrained.WriteGpt2
TEXT = 'Ab é 中文'
LOWERED, BYTES = (
  [9, 36, 13, 1, 1],
  [32, 65, 220, 127, 102, 220, 160, 116, 255, 162, 244, 229],
)
ADDED = {'content': ']', '__type': 'AddedToken'}


def Made(folder, write, **files):
  source = write(folder / 'model')
  for name, content in files.items():
    (folder / 'model' / f'{name}.json').write_text(json.dumps(content))
  return pretrained.TokenizerParams(source)


@pytest.mark.parametrize(
  ('write', 'settings', 'ids'),
  [
    (BERT, {}, LOWERED),
    (BERT, {'do_lower_case': False}, [1, 1, 1, 1]),
    (BERT, {'strip_accents': False}, [9, 36, 1, 1, 1]),
    (BERT, {'do_lower_case': False, 'strip_accents': True}, [1, 13, 1, 1]),
    (BERT, {'tokenize_chinese_chars': False}, [9, 36, 13, 1]),
    (BERT, {'unk_token': '[PAD]'}, [9, 36, 13, 0, 0]),
    (
      BERT,
      {'do_lower_case': False, 'tokenizer_class': 'PreTrainedTokenizerFast'},
      LOWERED,
    ),
    (GPT2, {'add_prefix_space': True}, [220, *BYTES]),
    (GPT2, {'do_lower_case': True}, BYTES),
  ],
)
def test_settings(tmp_path, write, settings, ids):
  p = Made(tmp_path, write, tokenizer_config=settings)
  assert p.Instantiate().Encode(TEXT) == ids


@pytest.mark.parametrize(
  ('write', 'settings', 'older', 'ids'),
  [
    (BERT, {'cls_token': '[', 'sep_token': ADDED}, {}, (7, 8)),
    (BERT, {'cls_token': '['}, {'cls_token': ']'}, (8, 3)),
    (BERT, {'cls_token': '[', 'added_tokens_decoder': {}}, {'cls_token': ']'}, (7, 3)),
    (GPT2, {'bos_token': '^', 'eos_token': '$', 'unk_token': None}, {}, (61, 3)),
  ],
)
def test_special_tokens(tmp_path, write, settings, older, ids):
  p = Made(tmp_path, write, tokenizer_config=settings, special_tokens_map=older)
  tokenizer = p.Instantiate()
  assert (tokenizer.sos_id, tokenizer.eos_id) == ids


def test_a_run_keeps_the_tokenizer_that_it_began_with(tmp_path):
  p = Made(tmp_path, BERT, tokenizer_config={'strip_accents': False})
  with config.UseAssets(tmp_path / 'assets'):
    p.Instantiate().Fit(list)
    (tmp_path / 'model' / 'tokenizer_config.json').write_text(
      '{"do_lower_case": false}'
    )
    assert p.Instantiate().Encode(TEXT) == [9, 36, 1, 1, 1]
