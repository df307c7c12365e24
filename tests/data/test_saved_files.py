"""However a corpus was saved or damaged: the clean pairs, or a message with the cause."""

import csv
import gzip
import io
import json
import random
import unicodedata

import pytest

from lingo import errors, text
from lingo.tasks import mt

_PAIRS = [(f'dog {i}, "old"; café', f'Hund {i} läuft') for i in range(8)]


@pytest.fixture(scope='module')
def tokenizer(tmp_path_factory):
  p, path = text.CharTokenizer.Params(), tmp_path_factory.mktemp('chars') / 'v.json'
  path.write_bytes(p.Instantiate().Learn(map(' '.join, _PAIRS)))
  return p.Set(vocab_filepath=str(path))


def _Files(rng):
  """Returns the lines of each file, in some layout."""
  kind = rng.choice(['parallel', 'csv', 'tsv', 'jsonl'])
  if kind == 'parallel':
    return {'train.en': [s for s, _ in _PAIRS], 'train.de': [t for _, t in _PAIRS]}
  names = rng.choice([('en', 'de'), ('English', 'Deutsch'), ('SOURCE', 'Target')])
  order = rng.sample(range(3), 3)
  if kind == 'jsonl':
    keys = 'source', 'Target', 'id'
    rows = [{keys[i]: (*pair, 7)[i] for i in order} for pair in _PAIRS]
    return {'train.json': [json.dumps(row, ensure_ascii=False) for row in rows]}
  out = io.StringIO()
  writer = csv.writer(out, delimiter='\t' if kind == 'tsv' else rng.choice(',;|'))
  writer.writerows([(*row, 'note')[i] for i in order] for row in [names, *_PAIRS])
  return {f'train.{kind}': ['Export'] * rng.randint(0, 1) + out.getvalue().splitlines()}


def _Saved(rng, lines):
  """Returns bytes, and words that a refusal may use. None means it must be read."""
  lines, cause = list(lines), None
  damage = rng.choice(['', '', '', 'blank', 'cp1252', 'unmarked', 'zeros', 'torn'])
  if damage == 'blank':
    lines.insert(rng.randint(0, len(lines)), rng.choice(['', ' ']))
    cause = 'aligned in two ways'
  end = rng.choice(['\n', '\r\n', '\r'])
  content = end.join(lines) + end * rng.randint(0, 1)
  if damage in ('cp1252', 'unmarked'):
    return content.encode('cp1252' if damage == 'cp1252' else 'utf-16-le'), 'ENCODING='
  content = unicodedata.normalize(rng.choice(['NFC', 'NFD']), content)
  saved = content.encode(rng.choice(['utf-8', 'utf-8-sig', 'utf-16', 'utf-32']))
  if damage == 'zeros':
    start = rng.randrange(8, len(saved) - 12)
    return saved[:start] + bytes(12) + saved[start + 12 :], 'so it is not'
  if damage == 'torn':
    return gzip.compress(saved)[: -rng.randint(1, 40)], 'cut short'
  return gzip.compress(saved) if rng.random() < 0.3 else saved, cause


@pytest.mark.parametrize('seed', range(150))
def test_the_clean_pairs_or_the_cause(tmp_path, tokenizer, seed):
  rng, causes = random.Random(seed), []
  for name, lines in _Files(rng).items():
    content, cause = _Saved(rng, lines)
    (tmp_path / name).write_bytes(content)
    causes += [cause] * bool(cause)
  source = mt.FindParallelText(str(tmp_path), 'train', 'en', 'de').Set(holdout=0.0)
  if name == 'train.json':
    source.file_pattern = name
  p = mt.TranslationInput.Params().Set(batch_size=8, tokenizer=tokenizer)
  pairs = p.Set(file_datasource=source, datadir=str(tmp_path)).Instantiate()
  try:
    (batch,) = pairs.EvalBatches()
  except errors.DataError as e:
    assert 'train.' in str(e) and any(cause in str(e) for cause in causes), e
  else:
    found = zip(batch.source_text, batch.target_text, strict=True)
    assert [(s.decode(), t.decode()) for s, t in found] == _PAIRS
