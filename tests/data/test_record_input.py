import collections
import itertools
import json
import os
import pathlib

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

from lingo import core, data, errors
from lingo.data import report

BATCHINGS = [
  {'batch_size': 6},
  {'token_budget': 60, 'num_buckets': 3},
  {'batch_size': 4, 'pack': True, 'max_length': 16},
]


def Simple(pattern, **fields):
  return data.SimpleDataSource.Params().Set(file_pattern=pattern, **fields)


def Trees():
  names = st.sampled_from(['one', 'a', 'b', 'c', 'a,b'])
  pairs = st.tuples(names, names).map(list)
  weights = st.sampled_from([[1, 1], [0.8, 0.2], [0, 3]])

  def Make(cls, **fields):
    return st.fixed_dictionaries(fields).map(lambda f: cls.Params().Set(**f))

  def Nest(sub):
    two = st.tuples(sub, sub).map(list)
    return st.one_of(
      Make(data.CrossBatchMixingDataSource, sub=two, weights=weights),
      Make(
        data.CurriculumDataSource, sub=two, boundaries=st.tuples(st.integers(0, 30))
      ),
      Make(
        data.PrefixedDataSourceWrapper,
        base_datasource=sub,
        file_pattern_prefix=st.just('.'),
      ),
    )

  leaves = st.one_of(
    names.map(Simple),
    Make(data.ChainingDataSource, file_patterns=pairs),
    Make(data.WithinBatchMixingDataSource, file_patterns=pairs, weights=weights),
  )
  return st.recursive(leaves, Nest, max_leaves=5)


def Take(p, count, *args):
  return list(itertools.islice(p.Instantiate().TrainBatches(*args), count))


def Numbers(batch):
  if 'ids_segment_ids' in batch:
    return batch.n[(batch.ids_segment_ids > 0) & (batch.ids_segment_pos == 0)].tolist()
  return batch.n[batch.weight > 0].tolist()


def Stream(p, count):
  batches = (Numbers(d.batch) for d in p.Instantiate().TrainBatches())
  return list(itertools.islice(itertools.chain.from_iterable(batches), count))


@hypothesis.given(st.sampled_from(BATCHINGS), st.integers(0, 99))
def test_each_epoch_has_every_example_once_in_a_new_order(numbers, batching, seed):
  epochs = np.reshape(
    Stream(numbers('a,b', random_seed=seed, **batching), 411), [3, -1]
  )
  for epoch in epochs:
    assert sorted(epoch) == [*range(100), *range(1000, 1037)]
  other = Stream(numbers('a,b', random_seed=seed + 1, **batching), 137)
  assert len({tuple(epoch) for epoch in [*epochs, other]}) == 4


def test_an_epoch_of_several_windows(numbers, monkeypatch):
  monkeypatch.setattr(data.batching, '_LEAST_WINDOW', 3000)
  stream = Stream(numbers('big', token_budget=600), 20_000)
  assert sorted(stream[:10_000]) == sorted(stream[10_000:]) == [*range(10_000, 20_000)]


@hypothesis.settings(max_examples=60)
@hypothesis.given(Trees(), st.sampled_from(BATCHINGS), st.integers(1, 40))
def test_a_restored_reader_continues_identically(numbers, tree, batching, step):
  p = numbers(tree, **batching)
  whole = Take(p, step + 12)
  state = json.loads(json.dumps(whole[step - 1].state))
  for resumed in (Take(p, 12, step, state), Take(p, 12, step)):
    for got, want in zip(resumed, whole[step:], strict=True):
      np.testing.assert_equal(dict(got.batch), dict(want.batch))
      assert got.origins() == want.origins()
  # A state that was worked out from the step is as good as one that was carried.
  state = Take(p, 1, step)[0].state
  for got, want in zip(Take(p, 11, step + 1, state), whole[step + 1 :], strict=True):
    np.testing.assert_equal(dict(got.batch), dict(want.batch))


@hypothesis.given(Trees(), st.sampled_from(BATCHINGS), st.integers(1, 3))
def test_workers_slices_form_the_global_batch(numbers, tree, batching, workers):
  p = numbers(tree, **batching)
  slices = [data.SliceBatch(Take(p, 1, 5)[0].batch, i, workers) for i in range(workers)]
  for key, want in Take(p, 6)[5].batch.items():
    np.testing.assert_array_equal(np.concatenate([s[key] for s in slices]), want)


def test_another_batch_size_carries_on_from_the_state(numbers):
  state = Take(numbers('a', batch_size=5), 4)[-1].state
  (later,) = Take(numbers('a', batch_size=8), 1, 4, state)
  assert Numbers(later.batch) == Stream(numbers('a', batch_size=5), 28)[20:]


@pytest.mark.parametrize('batching', BATCHINGS)
def test_a_mix_keeps_its_shares_and_marks_its_sources(numbers, batching):
  source = data.WithinBatchMixingDataSource.Params()
  p = numbers(source.Set(file_patterns=['a', 'big'], weights=[0.8, 0.2]), **batching)
  assert np.mean(np.less(Stream(p, 10_000), 100)) == pytest.approx(0.8, abs=0.01)
  for delivery in Take(p, 20):
    np.testing.assert_array_equal(delivery.batch.source_id, delivery.batch.n >= 100)


def test_cross_batch_mix_gives_each_batch_its_filter(numbers):
  source = data.CrossBatchMixingDataSource.Params().Set(
    sub=[Simple('a'), Simple('b')], weights=[3, 1], bprop_variable_filters=['', 'head']
  )
  seen = collections.Counter(
    (d.variable_filter, *set(d.batch.n // 1000))
    for d in Take(numbers(source, batch_size=4), 100)
  )
  assert seen == {('', 0): 75, ('head', 1): 25}


@pytest.mark.parametrize('batching', BATCHINGS)
def test_curriculum_switches_at_the_boundary(numbers, batching):
  source = data.CurriculumDataSource.Params().Set(
    sub=[Simple('a'), Simple('b'), Simple('c')], boundaries=[5, 7]
  )
  files = [
    {n // 1000 for n in Numbers(d.batch)} for d in Take(numbers(source, **batching), 9)
  ]
  assert files == [{0}] * 5 + [{1}] * 2 + [{2}] * 2


@pytest.mark.parametrize('batching', BATCHINGS)
def test_chaining_finishes_each_pattern_first(numbers, batching):
  source = data.ChainingDataSource.Params().Set(file_patterns=['b', 'a'])
  stream = Stream(numbers(source, **batching), 138)
  assert [n // 1000 for n in stream] == [1] * 37 + [0] * 100 + [1]


def test_sequential_order_and_origins(numbers):
  (first,) = Take(numbers('b', batch_size=2, require_sequential_order=True), 1)
  assert Numbers(first.batch) == [1000, 1001]
  (shuffled,) = Take(numbers('a,b', batch_size=30), 1)
  lines = [f'{"ab"[n // 1000]}:{n % 1000 + 1}' for n in Numbers(shuffled.batch)]
  assert shuffled.origins() == lines


@pytest.mark.parametrize('batching', [{'batch_size': 16}, *BATCHINGS[1:]])
@pytest.mark.parametrize('name, want', [('one', [0]), ('c', [*range(2000, 2103)])])
def test_evaluation_sees_every_example_once(numbers, batching, name, want):
  source = data.CurriculumDataSource.Params().Set(
    sub=[Simple(name), Simple([name], weights=[1])], boundaries=[3]
  )
  batches = list(numbers(source, **batching).Instantiate().EvalBatches())
  assert sorted(n for batch in batches for n in Numbers(batch)) == want
  assert sum((1 - b.ids_paddings).sum() for b in batches) == sum(
    1 + n % 13 for n in want
  )
  assert len({batch.ids.shape for batch in batches}) <= 3


def test_long_examples_are_counted_and_evaluation_drops_none(numbers, caplog):
  p = numbers('a', batch_size=10, max_length=10)
  assert set(Stream(p, 200)) == {n for n in range(100) if n % 13 < 10}
  assert 'a: dropped 21 (too long' in caplog.text
  assert sum(len(Numbers(b)) for b in p.Instantiate().EvalBatches()) == 100
  assert 'a: cut 21 (too long' in caplog.text
  assert len(set(Stream(p.Set(cut_long=True), 100))) == 100


def test_token_budget_bounds_shapes_and_padding(numbers):
  p = numbers('big', token_budget=256, num_buckets=7, batch_multiple=4)
  figures = report.Describe(p.Instantiate(), 0, 400)
  assert len(figures['shapes']) == 7
  assert all(rows * n <= 256 and rows % 4 == 0 for rows, n in figures['shapes'])
  assert 0 < figures['padding_waste'] < 0.08


@pytest.mark.parametrize('batching', BATCHINGS[::2])
def test_a_synthetic_batch_is_like_a_real_one(numbers, batching):
  p = numbers(Simple('a,b', weights=[1, 1]), **{'max_length': 16, **batching})
  fake = p.Copy().Set(datadir='/absent').Instantiate().SyntheticBatch()
  specs = [
    b.Transform(lambda x: (x.shape, x.dtype)) for b in (fake, Take(p, 1)[0].batch)
  ]
  assert specs[0] == specs[1]


def test_lingvos_calls(numbers):
  with core.SetEval(True):
    generator = numbers('b', batch_size=20, num_samples=30).Instantiate()
  for _ in range(2):
    sizes = [generator.GetPreprocessedInputBatch().weight.numpy().sum() for _ in 'ab']
    assert sizes == [20, 10]
    with pytest.raises(tf.errors.OutOfRangeError):
      generator.GetPreprocessedInputBatch()
    generator.Reset()


def test_the_cache_follows_content_and_mends_itself(numbers, tmp_path, monkeypatch):
  monkeypatch.setenv('LINGO_CACHE', str(tmp_path / 'cache'))
  (tmp_path / 'f').write_text('1\n')
  p = numbers('f', batch_size=1, datadir=str(tmp_path))
  before = p.Instantiate().Fingerprint()
  assert list(before) == ['f'] and Stream(p, 1) == [1]
  with monkeypatch.context() as patch:
    patch.setattr(p.cls, '_Examples', lambda *_: pytest.fail('converted twice'))
    assert Stream(p.Copy().Set(batch_size=3, random_seed=5), 1) == [1]
  for path in pathlib.Path(os.environ['LINGO_CACHE']).glob('*/*/0.values'):
    path.write_bytes(b'x')
  assert Stream(p, 1) == [1]
  (tmp_path / 'f').write_text('2\n')
  assert Stream(p, 1) == [2] and p.Instantiate().Fingerprint() != before


def test_mistakes_are_found_before_training(numbers, tmp_path):
  (tmp_path / 'bad').write_text('1\n\nx\n')
  late = data.CurriculumDataSource.Params().Set(boundaries=[10**6])
  for source, message in [
    (late.Set(sub=[Simple('a'), Simple('bigg')]), "No file matches 'bigg'.*mean 'big'"),
    (Simple('a,empty', weights=[1, 1]), 'empty gives no examples'),
    (Simple(str(tmp_path / 'bad')), 'bad:3: invalid literal'),
    (Simple(str(tmp_path)), 'That is a folder'),
    (Simple('a', file_type='txt'), "Did you mean 'text'"),
  ]:
    with pytest.raises(errors.UserError, match=message):
      numbers(source, batch_size=2).Instantiate().Fit()
  for fields in ({}, {'batch_size': 2, 'token_budget': 9}, {'batch_size': -1}):
    with pytest.raises(errors.ConfigError, match='positive `batch_size`'):
      numbers('a', **fields).Instantiate().Fit()


@pytest.mark.parametrize(
  'sizes',
  [
    [{'token_budget': n} for n in (64, 32, 32, 100)],
    [{'batch_size': n, 'max_length': 16, 'pack': True} for n in (4, 2, 3)],
    [{'token_budget': 64}, {'batch_size': 7}, {'token_budget': 40}],
  ],
)
def test_no_example_repeats_or_is_lost_when_the_batches_change(numbers, sizes):
  def Numbers(deliveries):
    return [int(origin[2:]) for d in deliveries for origin in d.origins()]

  seen, state = [], None
  for i, fields in enumerate(sizes):
    taken = Take(numbers('c', **fields), 2, 2 * i, state)
    seen += Numbers(taken)
    state = json.loads(json.dumps(taken[-1].state))
  assert len(seen) < 103
  seen += Numbers(Take(numbers('c', **fields), 40, 2 * len(sizes), state))
  assert sorted(seen[:103]) == list(range(1, 104))


@pytest.mark.parametrize(
  'fields',
  [
    {'batch_size': 10**9},
    {'batch_size': 10**6, 'max_length': 10**6},
    {'token_budget': 10**8},
  ],
)
def test_absurd_batches_are_refused(numbers, fields):
  with pytest.raises(errors.ConfigError, match='the limit is'):
    numbers('a', **fields).Instantiate().Fit()
