import json

import pytest

import families
import lingo
from lingo import errors, metrics
from lingo.metrics import spans
from lingo.params.tagging import text

_SENTENCES = [
  (['Ann', 'Lee', 'met', '#', '1'], ['B-PER', 'I-PER', 'O', 'O', 'B-N'])
] * 2
_JSONL = ''.join(json.dumps({'tokens': a, 'tags': b}) + '\n' for a, b in _SENTENCES)
_WORDS = list(zip(*_SENTENCES[0], strict=True))
_CONLL = (
  '-DOCSTART- -X- O\n\n' + (''.join(f'{w} NN {t}\n' for w, t in _WORDS) + '\n') * 2
)
_CONLLU = (
  '# text = Ann Lee\n1-2\tAnnLee' + '\t_' * 8 + '\n'
  + ''.join(f'{i}\t{w}\t_\t{t}' + '\t_' * 6 + '\n' for i, (w, t) in enumerate(_WORDS, 1))
  + '\n'
) * 2  # fmt: skip


def _Read(folder, name, content, **attributes):
  folder.mkdir(exist_ok=True)
  for split in 'train', 'dev':
    (folder / f'{split}.{name}').write_bytes(content.encode())
  experiment = text.Tiny()
  vars(experiment).update(datadir=str(folder), VOCAB_SIZE=30, **attributes)
  source = experiment.Train().Set(datadir=str(folder)).Instantiate()
  source.Fit()
  return source.class_names, [
    (json.loads(batch.text[i]), batch.labels[i][batch.weights[i] > 0].tolist())
    for batch in source.EvalBatches()
    for i in batch.weight.nonzero()[0]
  ]


@pytest.mark.parametrize(
  ('name', 'content'),
  [
    ('jsonl', _JSONL),
    ('conll', _CONLL),
    ('conll', '\ufeff' + _CONLL.replace(' ', '\t').replace('\n', '\r\n').rstrip()),
    ('conll', '# id=1\n' + _CONLL.replace(' NN', '').partition('\n\n')[2]),
    ('conllu', _CONLLU),
  ],
)
def test_every_format_gives_the_same_examples(name, content, tmp_path):
  classes, rows = _Read(tmp_path, name, content)
  assert classes == ['B-N', 'B-PER', 'I-PER', 'O']
  assert rows == [(list(_SENTENCES[0]), [1, 2, 3, 3, 0])] * 2


def test_a_word_may_start_with_a_hash(tmp_path):
  rows = _Read(tmp_path, 'conll', '#wow B-X\n\nwow O\n')[1]
  assert sorted(words for (words, _), _ in rows) == [['#wow'], ['wow']]


def test_a_long_sentence_loses_no_word(tmp_path):
  rows = _Read(tmp_path, 'jsonl', _JSONL, MAX_LENGTH=6)[1]
  assert len(rows) > 2
  assert sorted(x for _, labels in rows for x in labels) == sorted([1, 2, 3, 3, 0] * 2)


@pytest.mark.parametrize(
  ('name', 'content', 'message'),
  [
    ('jsonl', _JSONL + '{"tokens": ["a"], "tags": []}', ':3: has 1 words and 0 tags'),
    ('jsonl', '{"tokens": "a b", "tags": "O O"}', 'a list of words'),
    ('conll', '1 a O\n2 b O\n3 c B-X\n', 'TOKEN_COLUMN=column2'),
    ('conll', 'a O\nb B-X\n\nc O\nd\n', ':4: each line .* 1 or 2'),
  ],
)
def test_bad_files_are_named(name, content, message, tmp_path):
  with pytest.raises(errors.DataError, match=message):
    _Read(tmp_path, name, content)


def test_spans_follow_conlleval():
  tags = 'I-A I-A B-A I-B O S-C B-C E-C I-C'.split()  # noqa: SIM905
  wanted = {
    (0, 2, 'A'),
    (2, 3, 'A'),
    (3, 4, 'B'),
    (5, 6, 'C'),
    (6, 8, 'C'),
    (8, 9, 'C'),
  }
  assert spans.Spans(tags) == wanted
  metric = metrics.SpanF1Metric()
  metric.Update(['B-A', 'I-A', 'O', 'B-B'], ['B-A', 'O', 'O', 'B-B'])
  metric.Update(['O', 'B-A'], ['O', 'O'])
  assert metric.value == pytest.approx(2 * 1 / (3 + 2))


@pytest.mark.slow
def test_two_taggers_on_one_encoder_learn_and_answer(tmp_path, cli):
  family = families.RECORDED['joint']
  family.write(tmp_path)
  settings = [
    *family.Overrides(tmp_path),
    'MODEL_DIM=32',
    'DROPOUT=0',
    'LEARNING_RATE=0.01',
  ]
  session = lingo.Session(
    family.model, tmp_path / 'run', datadir=tmp_path, overrides=settings
  )
  session.Train(120)
  assert session.Decode('dev') == {
    'tags/accuracy': 1,
    'tags/span_f1': 1,
    'size/accuracy': 1,
  }
  export = f'--logdir={session.Export(tmp_path / "export")}'
  assert cli('predict', export, '--task=tags', 'red cat runs', '')[1] == 'B-C O O\n\n'
  assert cli('predict', export, '--task=size', 'red blue')[1] == '3 4\n'
  status, _, err = cli('predict', export, 'red')
  assert status == 2 and '--task: ' in err
