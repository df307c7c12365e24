import numpy as np
import pytest

import tiny_pretrained
from lingo import core, data, errors
from lingo.tasks import bert, pretrained

MASK = 4


@pytest.fixture
def params(tmp_path):
  source = tiny_pretrained.WriteBert(tmp_path / 'model')

  def Make(cls, name, content, **fields):
    (tmp_path / name).write_text(content)
    return cls.Params().Set(
      file_datasource=data.SimpleDataSource.Params().Set(file_pattern=name),
      datadir=str(tmp_path),
      tokenizer=pretrained.TokenizerParams(source),
      require_sequential_order=True,
      **{'batch_size': 2} | fields,
    )

  return Make


def _Lines(count):
  rng = np.random.RandomState(0)
  return ''.join(' '.join(rng.choice([*'abcdefgh'], 40)) + '\n' for _ in range(count))


def test_masks_have_berts_shares(params):
  source = params(
    bert.MaskedTextInput, 'a.txt', _Lines(300), batch_size=301
  ).Instantiate()
  (batch,) = source.EvalBatches()
  assert batch.weights.sum(1).tolist() == [6] * 300 + [0]
  is_real = batch.weights == 1
  shown = np.take_along_axis(batch.ids, batch.positions, 1)[is_real]
  assert np.mean(shown == MASK) == pytest.approx(0.8, abs=0.03)
  assert np.mean(shown == batch.labels[is_real]) == pytest.approx(0.1, abs=0.03)
  batch.ids[np.nonzero(is_real)[0], batch.positions[is_real]] = batch.labels[is_real]
  assert (
    source.tokenizer.Decode(batch.ids[0, :42]) == f'[CLS] {_Lines(1).strip()} [SEP]'
  )


def test_masks_depend_on_the_example_and_the_step_alone(params):
  def Positions(step, **fields):
    source = params(bert.MaskedTextInput, 'a.txt', _Lines(2), **fields).Instantiate()
    return next(source.TrainBatches(step)).batch.positions.tolist()

  first, second = Positions(1)
  assert Positions(1, batch_size=1) == [second] != [first]
  assert Positions(2)[0] != first != Positions(1, random_seed=5)[0]


def test_a_long_line_is_not_lost(params):
  source = params(bert.MaskedTextInput, 'a.txt', _Lines(1), max_length=32).Instantiate()
  (batch,) = source.EvalBatches()
  assert (batch.paddings == 0).sum(1).tolist() == [32, 12]


def test_pairs_are_cut_to_fit_and_typed(params):
  table = 'text,other,label\na b c d e f,x y,1.0\nb,,0\n'
  p = params(bert.LabelledTextInput, 'a.csv', table, pair_column='other', max_length=8)
  with core.SetEval(True):
    source = p.Set(class_names=['0', '1']).Instantiate()
  (batch,) = source.EvalBatches()
  assert source.tokenizer.Decode(batch.ids[0]) == '[CLS] a b c [SEP] x y [SEP]'
  assert batch.type_ids.tolist() == [[0] * 5 + [1] * 3, [0, 0, 0, 1, 0, 0, 0, 0]]
  assert batch.label.tolist() == [1, 0]


def test_classes_are_found(params):
  lines = '{"text": "a", "label": 2}\n{"label": 1, "text": "b"}\n'
  p = params(bert.LabelledTextInput, 'a.jsonl', lines)
  assert bert.FindClasses(p, p.datadir) == ('1', '2')
  p = params(bert.LabelledTextInput, 'a.csv', 'text,label\na,x\nb,X\nc,ｘ\nd,x.\n')
  with pytest.raises(errors.DataError, match='two or more classes'):
    bert.FindClasses(p, p.datadir)


@pytest.mark.parametrize(
  'label, message', [('', 'no label'), ('z', 'none of the classes')]
)
def test_a_bad_label_names_its_line(params, label, message):
  p = params(bert.LabelledTextInput, 'a.csv', f'text,label\na,x\nb,{label}\n')
  with pytest.raises(errors.DataError, match=f'a.csv:3.*{message}'):
    p.Set(class_names=['x', 'y']).Instantiate().Fit()


def _Labelled(folder, rows, **fields):
  (folder / 't.jsonl').write_text('\n'.join(rows))
  return bert.LabelledTextInput.Params().Set(
    file_datasource=data.SimpleDataSource.Params().Set(file_pattern='t.jsonl'),
    datadir=str(folder),
    batch_size=2,
    **fields,
  )


def test_a_label_is_a_plain_value(tmp_path):
  labels = '"a"', '1', 'true', '0.5', '["a"]', '{"a": 1}', 'NaN'
  p = _Labelled(tmp_path, [f'{{"text": "x", "label": {label}}}' for label in labels])
  with pytest.raises(errors.DataError, match=r'(?s)3 faults.*:5: .*:6: .*:7: .*is NaN'):
    bert.FindClasses(p, str(tmp_path))


def test_cut_and_empty_texts_are_counted(tmp_path):
  rows = [f'{{"text": {x}, "label": 1}}' for x in ('"a"', '"a b c d e f"', 'null')]
  source = _Labelled(tmp_path, rows, class_names=[0, 1], max_length=5).Instantiate()
  source.Fit()
  assert source.Summary()[0].endswith(
    '3 records, 2 examples, cut 1 (longer than 5 tokens; first at t.jsonl:2), '
    'skipped 1 (no text; first at t.jsonl:3)'
  )
