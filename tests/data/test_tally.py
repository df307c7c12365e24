import pytest

from lingo import data, errors
from lingo.data import tally


def _Input(numbers, folder, pattern, **fields):
  return numbers(pattern, batch_size=4, **fields).Set(datadir=str(folder)).Instantiate()


def test_bad_files_and_records_are_reported_together(numbers, tmp_path):
  (tmp_path / 'a.txt').write_bytes(b'1\ncaf\xe9\n')
  (tmp_path / 'b.txt').write_text('1\ntwo\n3\nfour\n')
  (tmp_path / 'c.txt').write_text('five\n')
  source = data.ChainingDataSource.Params().Set(file_patterns=['[ab].txt', 'c.txt'])
  with pytest.raises(errors.DataError, match='4 faults') as caught:
    _Input(numbers, tmp_path, source).Fit()
  for place in ('a.txt:2', 'b.txt:2', 'b.txt:4', 'c.txt:1'):
    assert place in str(caught.value)


def test_a_flood_of_faults_is_counted_but_not_listed(numbers, tmp_path):
  (tmp_path / 'a.txt').write_text('x\n' * 1000)
  with pytest.raises(errors.DataError, match=r'(?s)1,000 faults.*and 980 more'):
    _Input(numbers, tmp_path, 'a.txt').Fit()


def test_losses_are_reported_from_a_warm_cache_too(numbers, tmp_path, caplog):
  (tmp_path / 'a.txt').write_text('1\n\n12\n11\n')
  for _ in range(2):
    caplog.clear()
    _Input(numbers, tmp_path, 'a.txt', max_length=5).Fit()
    assert caplog.messages == [
      'a.txt: dropped 2 (too long for ids 5; first at a.txt:3).'
    ]
  with pytest.raises(errors.DataError, match=r'no examples: dropped 3 \(too long'):
    _Input(numbers, tmp_path, 'a.txt', max_length=1).Fit()


def test_a_fault_outside_a_tally_is_raised_at_once():
  with pytest.raises(errors.DataError, match=r'^bad$'):
    tally.Fault('bad')


@pytest.mark.parametrize(
  'fields', [{'token_budget': 40}, {'batch_size': 3, 'max_length': 20, 'pack': True}]
)
def test_places_give_the_order_of_the_input(numbers, fields):
  seen = []
  for delivery in numbers('b,a', **fields).Instantiate().EvalDeliveries():
    b = delivery.batch
    starts = (b.ids_segment_pos == 0) & (b.ids_paddings == 0) if b.n.ndim > 1 else None
    values = b.n[b.weight > 0 if starts is None else starts].tolist()
    seen += zip(delivery.places(), values, strict=True)
  assert [(p.file, p.line, n) for p, n in sorted(seen)] == [
    *(('b', i + 1, 1000 + i) for i in range(37)),
    *(('a', i + 1, i) for i in range(100)),
  ]


def test_own_eval_batches_have_no_places(numbers):
  p = numbers('a', batch_size=10)

  class Halved(p.cls):
    def EvalBatches(self):
      return (data.SliceBatch(batch, 0, 2) for batch in super().EvalBatches())

  p.cls = Halved
  found = [(len(d.batch.n), d.places()) for d in p.Instantiate().EvalDeliveries()]
  assert found == [(5, [])] * 10
