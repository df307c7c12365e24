"""The cache by shard, the order of a large set, and epochs."""

import gc
import itertools
import json
import logging
import os
import subprocess
import sys

import hypothesis
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import strategies as st

import lingo
import tiny_pretrained
import toys
from lingo import config, data, errors, eviction, optim, text
from lingo.data import rounds, shards, tables
from lingo.model import experiment
from lingo.optim import fitting, schedules
from lingo.text import lines, wpm_corpus


@pytest.fixture(autouse=True)
def written(tmp_path, monkeypatch):
  """The first file of each shard that this process converts, in a cache of its own."""
  names, write = [], shards.Shards._Write

  def Write(self, unit, *args):
    write(self, unit, *args)
    names.append(unit.part.Match()[0][0])

  monkeypatch.setenv('LINGO_CACHE', str(tmp_path / 'cache'))
  monkeypatch.setattr(shards.Shards, '_Write', Write)
  return names


@pytest.fixture
def many(tmp_path, numbers, monkeypatch):
  """Twenty files of ten numbers, which make four rounds."""
  monkeypatch.setattr(rounds, 'LEAST_BYTES', 1)
  for i in range(20):
    (tmp_path / f'{i:02}.txt').write_text(''.join(f'{10 * i + n}\n' for n in range(10)))
  return lambda **x: numbers(
    '*.txt', **{'datadir': str(tmp_path), 'max_length': 13} | x
  )


def Steps(source, count, *start):
  deliveries = list(itertools.islice(source.TrainBatches(*start), count))
  return [
    x.batch.n[x.batch.ids_paddings[:, 0] == 0].tolist() for x in deliveries
  ], deliveries


def test_only_new_or_unfinished_files_are_converted(tmp_path, many, written):
  p = many(batch_size=10)
  p.file_datasource.Set(holdout=0.1, holdout_files=4)
  (tmp_path / '07.txt').write_text('seven\n')
  with pytest.raises(errors.DataError, match=r'07.txt:1'):
    p.Instantiate().Prepare()
  assert len(written) == 19
  (tmp_path / '07.txt').write_text('7\n')
  (tmp_path / '20.txt').write_text('200\n')
  assert '188 examples' in p.Instantiate().Prepare()[0]
  assert written[19:] == ['07.txt', '20.txt']


@pytest.mark.parametrize('fields', [{'batch_size': 10}, {'token_budget': 60}])
def test_training_starts_early_in_an_order_that_the_cache_does_not_change(
  many, written, fields, monkeypatch
):
  monkeypatch.setenv('LINGO_CONVERTERS', '1')
  monkeypatch.setattr(
    tables, '_Mapped', tables.functools.lru_cache(2)(tables._Mapped.__wrapped__)
  )
  source = many(**fields).Instantiate()
  source.Fit()
  next(source.TrainBatches())
  assert len(written) == 4 and '16 more files' in source.Summary()[0]
  steps = source.StepsFor(2)
  source = many(**fields).Instantiate()
  warm, deliveries = Steps(source, steps)
  monkeypatch.setenv('LINGO_CACHE', os.environ['LINGO_CACHE'] + '2')
  cold, again = Steps(many(**fields).Instantiate(), steps)
  assert cold == warm != Steps(many(**fields, random_seed=1).Instantiate(), steps)[0]
  epochs = [x.epoch for x in deliveries]
  assert epochs == [x.epoch for x in again] == sorted(set(epochs)) and epochs[-1] == 2
  seen = list(itertools.chain(*warm))
  assert sorted(seen[:200]) == sorted(seen[200:]) == list(range(200))
  assert len({n // 10 for n in seen[:40]}) == 4 < len({n // 10 for n in seen[200:240]})
  for start in 3, 11, steps - 2:
    for state in None, deliveries[start - 1].state:
      assert (
        Steps(many(**fields).Instantiate(), 2, start, state)[0]
        == warm[start : start + 2]
      )


def test_an_old_run_shuffles_all_files_together(tmp_path, many, numbers):
  stored = config.stored.ToJson(many(batch_size=10))
  del stored['params']['start_early']
  (tmp_path / 'all').write_text(''.join(f'{n}\n' for n in range(200)))
  one = numbers('all', datadir=str(tmp_path), batch_size=10).Instantiate()
  old = config.stored.FromJson(
    stored,
    lambda name: one.params.cls if 'Number' in name else config.names.Resolve(name),
  )
  assert Steps(old.Instantiate(), 30)[0] == Steps(one, 30)[0]


def test_a_file_that_changes_under_a_run_is_refused(
  tmp_path, many, written, monkeypatch
):
  monkeypatch.setenv('LINGO_CONVERTERS', '1')
  source = many(batch_size=10).Instantiate()
  source.Fit()
  name = next(
    x for x in ('00.txt', '01.txt', '02.txt', '03.txt', '04.txt') if x not in written
  )
  (tmp_path / name).write_text('5\n')
  with pytest.raises(errors.DataError, match=f'{name} has changed since'):
    Steps(source, 20)


@pytest.mark.parametrize('name', ['a.txt', 'a.jsonl', 'a.parquet'])
@pytest.mark.parametrize('share', [{}, {'holdout': 0.2}, {'span': (0.3, 0.8)}])
def test_a_large_file_in_pieces_gives_the_same_examples(
  tmp_path, monkeypatch, written, name, share
):
  texts = [f'é {i} ' * (i % 5) for i in range(90)]
  (tmp_path / 'a.txt').write_text('\ufeff' + '\r\n'.join(texts), newline='')
  (tmp_path / 'a.jsonl').write_text(
    ''.join(json.dumps({'text': x}) + '\n\n' for x in texts)
  )
  pyarrow.parquet.write_table(pa.table({'text': texts}), tmp_path / 'a.parquet', 8)
  p = toys.Lm()._Input(data.SimpleDataSource.Params().Set(file_pattern=name, **share))
  p.Set(datadir=str(tmp_path), tokenizer=text.CharTokenizer.Params())

  def Read():
    source = p.Instantiate()
    source.Fit()
    deliveries = itertools.islice(source.TrainBatches(), 12)
    return source.Summary(), [(x.batch.ids.tolist(), x.origins()) for x in deliveries]

  whole = Read()
  monkeypatch.setenv('LINGO_CACHE', str(tmp_path / 'other'))
  monkeypatch.setattr(lines, 'PIECE_BYTES', 100)
  assert Read() == whole and len(written) > 6


@pytest.mark.slow
def test_helpers_share_the_work_and_change_nothing(
  tmp_path, monkeypatch, written, caplog
):
  for i in range(9):
    toys.WriteCorpus(tmp_path / f'train-{i}.txt', 40, i)
  p = experiment.ResolveExperiment(toys.Lm, (), tmp_path).input

  def Cached(name, converters, wait):
    monkeypatch.setenv('LINGO_CACHE', str(tmp_path / name))
    monkeypatch.setenv('LINGO_CONVERTERS', converters)
    with config.UseAssets(tmp_path / 'assets'):
      source = p.Instantiate()
    source._FitTokenizer()
    job = source._Shards(source.parts[0], False)
    job.Convert([0])
    job.Anticipate(range(9))
    if wait:
      wait(job._stop_helpers.peek()[2][0])
    while (
      wait and not name.startswith('odd') and not all(map(job._IsOnDisk, job._units))
    ):
      pass
    job._stop_helpers()
    job.Convert()
    return {x.parent.name: x.read_bytes() for x in (tmp_path / name).glob('ex*/*/head')}

  alone = Cached('alone', '1', None)
  assert len(written) == 9
  assert Cached('helped', '3', lambda x: x.wait(100)) == alone and len(written) == 10
  # A new process would not know of this.
  monkeypatch.setattr(text.WpmTokenizer, 'Normalize', lambda _, x: x[::-1])
  with caplog.at_level(logging.INFO):
    Cached('odd', '2', lambda x: x.wait(100))
  assert len(written) == 19 and 'converted on one core' in caplog.text


_WORDS = st.text(st.sampled_from('aab'), max_size=30)
_TEXT = st.lists(
  _WORDS | st.sampled_from([*' é\n\t\r\xa0\x1c\0\u0301字\ud800', '<|endoftext|>'])
)


def test_a_corpus_is_encoded_as_any_text_is(tmp_path, monkeypatch):
  monkeypatch.setattr(wpm_corpus, '_SLOT_BITS', 3)
  monkeypatch.setattr(wpm_corpus, '_MOST_WORDS', 50)
  pieces = text.WpmTokenizer.Params().Set(vocab_size=30).Instantiate()
  pieces.Fit(lambda: ['  ab ba é', 'aab aaaa abab baaab bbb'])
  tiny_pretrained.WriteGpt2(tmp_path / 'model')
  tokens = dict.fromkeys(['unk_token', 'sos_token', 'eos_token'], '<|endoftext|>')
  published = text.HuggingFaceTokenizer.Params().Set(
    source=str(tmp_path / 'model'), **tokens
  )
  published = published.Instantiate()

  @hypothesis.settings(max_examples=150)
  @hypothesis.given(st.lists(_TEXT.map(''.join), max_size=4))
  def Check(texts):
    for tokenizer in pieces, published:
      found = [ids.tolist() for ids in tokenizer._EncodeDocuments(texts)]
      assert found == list(map(tokenizer.EncodeDocument, texts))

  Check()


def test_multi30k_is_encoded_alike_in_bulk(shared_data):
  texts = list(text.ReadLines(shared_data / 'multi30k' / 'train.de.gz'))
  p = text.WpmTokenizer.Params().Set(
    vocab_filepath=str(shared_data / 'lingvo' / 'wpm-ende.voc')
  )
  tokenizer = p.Instantiate()
  for some in texts[:9000], texts[9000:]:
    found = [ids.tolist() for ids in tokenizer._EncodeDocuments(some)]
    assert found == list(map(tokenizer.EncodeDocument, some))


def test_the_cache_keeps_its_limit_and_what_is_in_use(
  tmp_path, many, cli, monkeypatch, caplog
):
  def Listed():
    entries = json.loads(cli('cache', '--json')[1])['entries']
    return {x['what'].rpartition('/')[2]: x['in_use'] for x in entries}

  def Opened(name):
    p = many(batch_size=5)
    p.file_datasource.file_pattern = name
    (source := p.Instantiate()).Check()
    return source

  (tmp_path / 'cache').mkdir()
  (tmp_path / 'cache' / 'mine').write_text('not lingo')
  live = Opened('00.txt')
  for name in '01.txt', '02.txt':
    Opened(name)
    gc.collect()
  assert Listed() == {'00.txt': True, '02.txt': False, '01.txt': False}
  monkeypatch.setenv(
    'LINGO_CACHE_LIMIT', f'{sum(x.size for x in eviction.List()) * 7 // 6}B'
  )
  Opened('03.txt')
  gc.collect()
  assert list(Listed()) == ['00.txt', '03.txt', '02.txt']
  assert 'deleted' not in cli('cache', 'prune', '--older_than=1')[1]
  done = subprocess.run(
    [sys.executable, '-m', 'lingo', 'cache', 'prune'], capture_output=True
  )
  assert done.stdout.count(b'deleted') == 2 and Listed() == {'00.txt': True}
  assert (tmp_path / 'cache' / 'mine').exists() and Steps(live, 1)[0]
  assert 'size such as' in cli('cache', 'prune', '--max_size=lots')[2]


def test_epochs_set_the_length_and_the_schedule(tmp_path, cli, written):
  folder = toys.WriteCorpus(tmp_path / 'data' / 'train.txt', 30)
  flags = (
    '--model=toys.Lm',
    f'--logdir={tmp_path}/run',
    f'--datadir={folder}',
    '--epochs=2',
  )
  flags += ('--set=task.train.plan.xla=False',)
  status, out, _ = cli('prepare', *flags)
  assert status == 0 and 'train: train.txt' in out and len(written) == 2
  assert cli('train', *flags, '--max_steps=1')[0] == 0
  status, _, err = cli('train', *flags)
  assert status == 0 and 'epoch 2.' in err and len(written) == 2
  session = lingo.Session(logdir=tmp_path / 'run')
  source, train = (
    session._run.TrainInput(session._run.stages[0]),
    session.config.task.train,
  )
  windows = -(
    -source._Open(source.parts[0], False).table.tally.tokens // toys.Lm.SEQ_LEN
  )
  steps = -(-2 * windows // toys.Lm.BATCH_SIZE)
  assert session.step == train.lr_schedule.total_steps == steps
  assert train.lr_schedule.warmup_steps == steps // 5
  assert session.History()[-1]['epoch'] == round(
    steps * toys.Lm.BATCH_SIZE / windows, 4
  )
  status, _, err = cli(
    'train', '--model=toys.Line', f'--logdir={tmp_path}/line', '--epochs=1'
  )
  assert status == 2 and 'num_samples' in err


@pytest.mark.parametrize(
  'given, warmup',
  [
    ({}, 50),
    ({'SCHEDULE_STEPS': 40}, 8),
    ({'SCHEDULE_STEPS': 40, 'WARMUP_STEPS': 30}, 30),
  ],
)
def test_a_warm_up_fits_a_short_run(given, warmup):
  p = experiment.ResolveExperiment('lm.text.Tiny', config.overrides.Collect(given))
  assert p.task.train.lr_schedule.Instantiate().params.warmup_steps == warmup


@pytest.mark.parametrize('cls', [optim.TransformerSchedule, optim.SqrtDecay])
def test_a_shorter_warm_up_has_the_same_peak(cls):
  def Peak(p):
    return float(schedules.ValueAt(p.Instantiate(), p.warmup_steps - 1))

  fitting.Fit(short := cls.Params(), 100)
  assert short.warmup_steps == 20
  assert Peak(short) == pytest.approx(Peak(cls.Params()), 1e-4)
  if cls is optim.TransformerSchedule:
    given = config.overrides.Collect({'SCHEDULE_STEPS': 100})
    p = experiment.ResolveExperiment('mt.text.Base', given).task.train.lr_schedule
    assert (p.warmup_steps, Peak(p)) == (20, Peak(short))


def test_a_run_with_a_long_warm_up_keeps_it(tmp_path):
  folder, short = (
    toys.WriteCorpus(tmp_path / 'train.txt', 30),
    ['SCHEDULE_STEPS=100', 'NUM_LAYERS=1'],
  )
  lingo.Session(
    'lm.text.Tiny',
    tmp_path / 'run',
    datadir=folder,
    overrides=[*short, 'WARMUP_STEPS=50'],
  ).Save()
  again = lingo.Session('lm.text.Tiny', tmp_path / 'run', overrides=short)
  assert again.config.task.train.lr_schedule.warmup_steps == 50
