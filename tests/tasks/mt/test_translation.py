import gzip
import json
import random
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import lingo
import toys
from lingo import core
from lingo.tasks import mt

_SMALL = {
  'VOCAB_SIZE': 120,
  'NUM_LAYERS': 1,
  'MODEL_DIM': 48,
  'HIDDEN_DIM': 96,
  'MAX_LENGTH': 24,
  'BATCH_TOKENS': 240,
  'DROPOUT': 0.0,
  'WARMUP_STEPS': 10,
  'SCHEDULE_STEPS': 300,
  'LEARNING_RATE': 0.01,
}


def Pairs():
  rng = random.Random(0)
  words = {
    'Dogs': 'Hunde',
    'cats': 'Katzen',
    'eat': 'fressen',
    'big': 'große',
    'green': 'grüne',
    'apples': 'Äpfel',
    'see': 'sehen',
    'often,': 'oft,',
    'two': 'zwei',
  }
  rows = [rng.sample(sorted(words), rng.randint(4, 7)) for _ in range(32)]
  return [
    (' '.join(r) + '.', ' '.join(words[w] for w in reversed(r)) + '.') for r in rows
  ]


@pytest.fixture(scope='module')
def run(tmp_path_factory):
  folder = tmp_path_factory.mktemp('mt')
  for stem in ('train', 'valid', 'test_2016'):
    for language, side in zip(('en', 'de'), zip(*Pairs(), strict=True), strict=True):
      (folder / f'{stem}.{language}.gz').write_bytes(
        gzip.compress('\n'.join(side).encode())
      )
  return toys.Trained(folder / 'run', _SMALL, 'mt.text.Tiny', datadir=folder).logdir


def test_overfits_32_pairs_and_decodes_in_a_new_process(run):
  command = [
    sys.executable,
    '-m',
    'lingo',
    'decode',
    f'--logdir={run}',
    '--checkpoint=best',
    '--json',
  ]
  assert (
    json.loads(subprocess.run(command, capture_output=True, check=True).stdout)['bleu']
    > 95
  )
  assert 'case:mixed' in next(run.glob('decoder_test/score-*')).read_text()
  assert next(run.glob('decoder_test/decoder_out*')).read_text().count('hyp: ') == 32
  (events,) = run.glob('decoder_test/events*')
  tags = {
    v.tag
    for e in tf.compat.v1.train.summary_iterator(str(events))
    for v in e.summary.value
  }
  assert {'bleu', 'chrf', 'samples', 'attention'} <= tags


def test_an_export_translates_in_order_at_any_batch_size(run, tmp_path):
  predictor = lingo.Predictor(lingo.Session(logdir=run).Export(tmp_path / 'export'))
  sources, targets = map(
    list, zip(*Pairs()[:7], ('', ''), (' ', ''), *Pairs()[7:9], strict=True)
  )
  for options in {}, {'batch_size': 1}, {'batch_size': 3, 'beam_size': 1}:
    assert predictor.Predict(sources, **options) == targets
  first, text, second, _ = predictor.Predict(sources[0], n_best=2).split('\t')
  assert float(first) > float(second) and text == targets[0]


def test_packing_does_not_change_the_loss(run):
  session = lingo.Session(logdir=run)
  assert session.config.input.pack and not session.config.datasets.dev.pack
  assert session.Evaluate('train')['loss'] == pytest.approx(
    session.Evaluate('dev')['loss'], rel=1e-4
  )


def test_the_search_compiles_with_fixed_shapes(run):
  task = lingo.Session(logdir=run).task
  tokenizer, (source, target) = task.input_generator.tokenizer, Pairs()[0]
  ids = np.array([[*tokenizer.Encode(source), tokenizer.eos_id]])

  @tf.function(jit_compile=True)
  def Translate(ids):
    with core.SetEval(True):
      return task.Translate(
        task.theta, ids, tf.zeros(ids.shape), tf.constant([24]), 2, padded_length=24
      )

  found = Translate(ids)
  assert tokenizer.Decode(found.ids[0, 0, : found.lengths[0, 0]].numpy()) == target


@pytest.mark.parametrize(
  'content',
  [
    'a b\tx\nc\ty z\n',
    'de\tEN\nx\ta b\ny z\tc\n',
    'German\tEnglish\nx\ta b\ny z\tc\n',
    'src\ttgt\na b\tx\nc\ty z\n',
    'id\tsource\ttarget\n1\ta b\tx\n2\tc\ty z',
  ],
)
def test_finds_a_table(tmp_path, content):
  for stem in ('train', 'dev'):
    (tmp_path / f'{stem}.tsv').write_text(content)
  source = mt.FindParallelText(str(tmp_path), 'train', 'en', 'de')
  p = mt.TranslationInput.Params().Set(
    file_datasource=source, datadir=str(tmp_path), batch_size=2
  )
  pairs = p.Instantiate()
  pairs.Fit()
  (batch,) = pairs.EvalBatches()
  assert (batch.source_text.tolist(), batch.target_text.tolist()) == (
    [b'a b', b'c'],
    [b'x', b'y z'],
  )
  assert mt.FindParallelText(str(tmp_path), 'test', 'en', 'de') is None
