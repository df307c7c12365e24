import io
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import lingo
import toys


@pytest.fixture(scope='module')
def run(tmp_path_factory):
  """A trained language model, whose data is still there."""
  folder = tmp_path_factory.mktemp('lm')
  corpus = toys.WriteCorpus(folder / 'corpus/train.txt')
  return toys.Trained(
    folder / 'run', {'SCHEDULE_STEPS': 40}, toys.Lm, datadir=corpus
  ).logdir


def test_trains_with_a_relative_logdir_and_goes_on(cli, tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  status, out, err = cli('train', '--model=toys.Line', '--logdir=run', '--max_steps=3')
  assert (status, out.splitlines()[0]) == (0, 'run is at step 3.')
  assert 'step 3/3  loss' in err
  assert (
    json.loads(cli('train', '--logdir=run', '--max_steps=5', '--json')[1])['step'] == 5
  )
  assert (
    json.loads(cli('eval', '--logdir=run', '--checkpoint=3', '--json')[1])['step'] == 3
  )


def test_a_terminal_gets_a_bar_in_place_of_lines(cli, tmp_path, monkeypatch):
  monkeypatch.setattr(sys.stderr, 'isatty', lambda: True)
  monkeypatch.setenv('TERM', 'xterm')
  monkeypatch.setenv('COLUMNS', '120')
  err = cli('train', '--model=toys.Line', '--logdir', tmp_path)[2]
  assert '━' in err and 'steps/s' in err and 'step 6/6' not in err


def test_follow_scores_until_the_run_ends(cli, run):
  status, out, _ = cli('eval', '--logdir', run, '--follow', '--json')
  assert (status, json.loads(out)['step']) == (0, 40)


def test_eval_and_decode_agree(cli, run):
  scores = json.loads(cli('eval', '--logdir', run, '--json')[1])
  assert scores['loss'] < lingo.Session(logdir=run).History()[0]['loss']
  assert scores['perplexity'] == pytest.approx(np.exp(scores['loss']))
  _, out, err = cli('decode', '--logdir', run, '--json')
  assert json.loads(out)['loss'] == pytest.approx(scores['loss'], rel=1e-5)
  assert 'no test set' in err and 'decoder_dev' in err


def test_predicts_a_line_for_each_line_whatever_the_batch(cli, run, monkeypatch):
  def Predict(*flags):
    monkeypatch.setattr(
      sys, 'stdin', io.StringIO('the cat\n\n' + 'a red dog ' * 9 + '\n')
    )
    return cli('predict', '--logdir', run, '--max_length=20', *flags)[1].splitlines()

  lines = Predict()
  assert len(lines) == 3 and all(lines)
  assert lines == Predict('--batch_size=1') != Predict('--seed=1')


def test_greedy_generation_equals_the_full_pass(run):
  predictor = lingo.Predictor(run)
  options = {
    'seeds': [0],
    'temperature': 0,
    'top_k': 0,
    'top_p': 1,
    'prompt_lengths': [2],
  }
  ids = predictor.Run(
    'ids', subgraph_name='generate', ids=[[2, 9] + [0] * 9], **options
  )
  assert (
    predictor.Run('logits', ids=ids).argmax(-1)[0, 1:-1].tolist() == ids[0, 2:].tolist()
  )


def test_an_export_needs_only_tensorflow(cli, run, tmp_path):
  assert cli('export', '--logdir', run, '--out', tmp_path / 'first')[0] == 0
  moved = shutil.move(tmp_path / 'first', tmp_path / 'moved')
  code = (
    'import sys; sys.modules["lingo"] = None; import tensorflow as tf;'
    'model = tf.saved_model.load(sys.argv[1]); ids = tf.constant([[3, 4, 5]]);'
    'print(model.signatures["default"](ids=ids)["logits"].numpy().tolist())'
  )
  done = subprocess.run(
    [sys.executable, '-c', code, moved], capture_output=True, check=True
  )
  session = lingo.Session(logdir=run)
  expected = session.task.Logits(session.task.theta, np.array([[3, 4, 5]]))
  np.testing.assert_allclose(json.loads(done.stdout), expected, atol=1e-5)
  assert lingo.Predictor(moved).Predict('the') == session.Predict('the')


def test_list_show_and_inspect(cli):
  assert 'lm.python_docs.Demo' in cli('list')[1]
  shown = cli(
    'show', '--model=lm.text.Tiny', '--set', 'NUM_LAYERS=7', '--set', 'input.seq_len=9'
  )[1]
  assert (
    'task.stack.num_layers : 7\n' in shown and 'datasets.dev.seq_len : 9\n' in shown
  )
  huge = [
    '--set=MODEL_DIM=8192',
    '--set=NUM_LAYERS=13',
    '--set=task.train.optimizer=Adam',
  ]
  tree = json.loads(cli('inspect', '--model=lm.text.Tiny', '--json', *huge)[1])
  assert tree['parameters'] == pytest.approx(13 * 12 * 8192**2 + 2048 * 8192, rel=1e-3)
  assert (
    tree['optimizer_bytes']
    == pytest.approx(2 * tree['weight_bytes'])
    == 8 * tree['parameters']
  )


@pytest.mark.parametrize(
  ('command', 'expected'),
  [
    ('trian', "Did you mean 'train'"),
    ('train --logdir=new --modle=x', "Did you mean '--model'"),
    ('train --logdir=new --model=lm.text.Tini', "Did you mean 'lm.text.Tiny'"),
    ('train --logdir=new --model=nope.py:X', 'no file nope.py'),
    ('train --model=toys.Line', 'Give --logdir'),
    ('train --logdir=new', 'holds no run'),
    (
      'train --logdir=new --model=toys.Line --max_steps=-1',
      'max_steps must be at least 0',
    ),
    ('train --logdir=new --model=toys.Line --set WIDHT=1', "Did you mean 'WIDTH'"),
    ('train --logdir=new --model=toys.Line --set WIDTH=wide', 'takes a whole number'),
    ('train --logdir=new --model=toys.Line --set WIDTH', 'KEY=VALUE'),
    (
      'train --logdir=new --model=toys.Line --set max_steps=1',
      "'task.train.max_steps'",
    ),
    (
      'train --logdir=new --model=toys.Line --set task.net.input_dim=5',
      'layer net.fc[0] ',
    ),
    ('train --logdir=new --model=toys.Line --set task.train.optimizer=Adma', "'Adam'"),
    ('train --logdir=new --model=lm.text.Tiny', 'train.txt'),
    (
      'train --logdir=new --model=lm.text.Tiny --datadir=absent',
      'absent does not exist',
    ),
    ('show --model=lm.text.Tiny --set MODEL_DIM=30', 'must divide'),
    (
      'show --model=lm.text.Tiny --set task.stack.mdl_dim=64',
      'Set task.model_dim instead',
    ),
    ('eval --logdir=.', 'holds no run'),
    ('eval --logdir=RUN --dataset=dve', "Did you mean 'dev'"),
    ('decode --logdir=RUN --dataset=test', "no dataset 'test'"),
    ('eval --logdir=RUN --checkpoint=7', 'a step: 40'),
    ('predict --logdir=RUN --top_p=2 x', 'top_p must be'),
    ('predict --logdir=RUN --temperature=hot x', 'takes a number'),
  ],
)
def test_a_mistake_gives_one_message(
  cli, run, tmp_path, monkeypatch, command, expected
):
  monkeypatch.chdir(tmp_path)
  status, out, err = cli(*command.replace('RUN', str(run)).split())
  assert (status, out) == (2, '')
  err = re.sub(r'^Running on .*\n', '', err)
  assert err.startswith('Error: ') and expected in err and 'Traceback' not in err
