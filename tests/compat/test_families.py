"""Lingvo's own task code, ported, against what `families/record.py` got from Lingvo."""

import json
import os
import pathlib
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import lingo
import toys
from lingo import core
from lingo.cli import main
from lingo.tools import import_lingvo_checkpoint

pytestmark = pytest.mark.slow

_HERE = pathlib.Path(__file__).parent / 'families'
_NAMES = ['Translator', 'Punctuator', 'LanguageModel', 'Recognizer', 'DenseLm']
_QUIET = ['task.eval.interval_steps=0', 'task.train.summary_interval_steps=1']


@pytest.fixture(scope='module')
def small(wheel, tmp_path_factory):
  """The name of the ported `small.py`. The tasks around it are as the wheel has them."""
  root = tmp_path_factory.mktemp('families')
  for family in 'asr', 'lm', 'mt', 'punctuator':
    shutil.copytree(wheel / 'tasks' / family, root / 'lingvo/tasks' / family)
  shutil.copy(_HERE / 'small.py', root / 'lingvo/tasks')
  if 'their_tasks' not in sys.modules:  # A second copy would define its flags again.
    main.Main(['port', str(root / 'lingvo/tasks'), f'--out={root}/their_tasks'])
    sys.path.append(str(root))
  return 'their_tasks.small'


def _Check(small, name, recorded, logdir):
  wanted = json.loads((recorded / f'{name}.json').read_text())
  args = [str(recorded / name), f'--model={small}.{name}', f'--logdir={logdir}']
  assert import_lingvo_checkpoint.Main(args) == 0
  session = lingo.Session(logdir=logdir)
  assert session.Evaluate('dev')['loss'] == pytest.approx(wanted['loss'], 1e-4)
  if 'topk_scores' in wanted:
    task = session.task
    with core.SetEval(True):
      found = tf.function(lambda: task.Decode(task.GetInputBatch()), autograph=False)()
    texts = [[x.decode() for x in row] for row in found['topk_decoded'].numpy()]
    assert texts == wanted['topk_decoded']
    np.testing.assert_allclose(found['topk_scores'], wanted['topk_scores'], 1e-4, 1e-4)
  return session


@pytest.mark.parametrize('name', _NAMES)
def test_a_checkpoint_gives_lingvos_loss_and_hypotheses(
  small, name, reference, tmp_path
):
  session = _Check(small, name, reference / 'families', tmp_path / 'run')
  if name == 'Recognizer':
    assert 0 <= session.Decode('dev')['wer'] < 2
  if name == 'Punctuator':
    feed = ['abc']
    live = lingo.Predictor(session.logdir).Run('topk_scores', src_strings=feed)
    exported = lingo.Predictor(session.Export(tmp_path / 'export'))
    np.testing.assert_allclose(
      exported.Run('topk_scores', src_strings=feed), live, 1e-5
    )
    wanted = exported.Run('topk_decoded', src_strings=feed)
    assert wanted.shape == (1, 3)
    call = "lingo.Predictor('export').Run('topk_decoded', src_strings=['abc'])"
    code = f'import lingo; print({call})'
    said = subprocess.check_output(
      [sys.executable, '-c', code], cwd=tmp_path, text=True
    )
    assert said == f'{wanted}\n'


@pytest.mark.skipif(
  'LINGVO_PYTHON' not in os.environ, reason='`make test-peers` runs it'
)
@pytest.mark.parametrize('name', _NAMES)
def test_so_does_one_that_lingvo_writes_now(small, name, tmp_path):
  command = [os.environ['LINGVO_PYTHON'], _HERE / 'record.py', tmp_path, name]
  subprocess.run(command, check=True, capture_output=True)
  _Check(small, name, tmp_path, tmp_path / 'run')


@pytest.mark.parametrize('name', ['LanguageModel', 'DenseLm'])
def test_it_learns(small, name, tmp_path):
  session = lingo.Session(f'{small}.{name}', tmp_path, overrides=_QUIET)
  before = session.Evaluate('dev')['loss']
  session.Train(25)
  assert session.Evaluate('dev')['loss'] < 0.85 * before


@pytest.fixture(scope='module')
def translate(small, tmp_path_factory):
  """Trains the translator on records of many lengths; returns its session and losses."""
  folder, random = tmp_path_factory.mktemp('records'), np.random.RandomState(0)
  with tf.io.TFRecordWriter(str(folder / 'train.tfrecords')) as writer:
    for size in random.randint(1, 8, 60):
      words, example = random.randint(5, 32, size).tolist(), tf.train.Example()
      ids = {
        'source_id': [*words, 2],
        'target_id': [1, *words],
        'target_label': [*words, 2],
      }
      for key, values in ids.items():
        example.features.feature[key].int64_list.value.extend(values)
      for key, x in ('source_padding', 0), ('target_padding', 0), ('target_weight', 1):
        example.features.feature[key].float_list.value.extend([x] * (size + 1))
      writer.write(example.SerializeToString())

  def Train(name, steps, *settings):
    overrides = [*_QUIET, f'DATADIR={folder}', *settings]
    session = lingo.Session(f'{small}.FromRecords', folder / name, overrides=overrides)
    session.Train(steps)
    return session, [record['loss'] for record in session.History()]

  return Train


@pytest.fixture(scope='module')
def plain(translate):
  return translate('plain', 6)


def test_batches_of_any_shape_share_one_trace(plain):
  sizes = {record['num_samples_in_batch'] for record in plain[0].History()}
  assert len(sizes) > 1
  assert len(plain[0]._trainer.loop.step.function.traced) == 1


def test_the_translator_resumes_exactly(translate, plain):
  translate('broken', 3)
  resumed, losses = translate('broken', 6)
  assert losses == plain[1]
  np.testing.assert_equal(toys.Weights(resumed.logdir), toys.Weights(plain[0].logdir))


@pytest.mark.parametrize(
  ('setting', 'tolerance'),
  [('--recompute=TransformerLayer', 1e-5), ('--precision=bf16-o1', 0.03)],
)
def test_the_translator_takes_rewrites(translate, plain, setting, tolerance):
  losses = translate(setting[2:6], 6, setting)[1]
  assert losses == pytest.approx(plain[1], tolerance)
  assert tolerance < 1e-3 or losses != plain[1]


def test_the_translator_takes_replicas(translate):
  layers = 'encoder.transformer_stack.transformer_tpl', 'decoder.trans_tpl'
  blocks = [
    f'{x}.{block}' for x in layers for block in ('tr_atten_tpl', 'tr_fflayer_tpl')
  ]
  still = [f'task.{block}.residual_dropout_prob=0' for block in blocks]
  split = translate('replicas', 3, *still, 'task.train.plan.replicas=2')[1]
  assert split == pytest.approx(translate('alone', 3, *still)[1], 1e-4)


def test_the_translator_exports_its_search(small, reference, tmp_path):
  recorded, logdir = reference / 'families', tmp_path / 'run'
  args = [
    str(recorded / 'Translator'),
    f'--model={small}.Translator',
    f'--logdir={logdir}',
  ]
  assert import_lingvo_checkpoint.Main(args) == 0
  session = lingo.Session(logdir=logdir)
  source = session.task.GetInputBatch().src.Transform(np.asarray)
  found = lingo.Predictor(session.Export(tmp_path / 'export')).Run('scores', **source)
  wanted = json.loads((recorded / 'Translator.json').read_text())['topk_scores']
  np.testing.assert_allclose(found, wanted, 1e-4, 1e-4)
