"""`show --why`, `diff`, `compare`, `sweep`, `new` and profiles."""

import json
import linecache
import os
import pathlib
import shlex
import signal
import subprocess
import sys
import time

import pytest
import tensorflow as tf

import toys
from lingo import errors
from lingo.runtime.sweeps import search_space

_LINE = f'--model={toys.__file__}:Line'


@pytest.fixture(scope='module')
def runs(tmp_path_factory):
  folder = tmp_path_factory.mktemp('runs')
  settings = {'task.eval.interval_steps': 2}
  return [
    toys.Trained(folder / f'${w}$', settings | {'WIDTH': w}).logdir for w in (3, 5)
  ]


def test_why_follows_a_value_through_flags_and_parents(cli):
  def Why(path):
    flags = ['--set=NUM_HEADS=2', '--set=task.train.ema_decay=0.5', '--json']
    return json.loads(
      cli('show', '--model=lm.python_docs.Demo', f'--why={path}', *flags)[1]
    )

  heads = Why('task.stack.num_atten_heads')
  (event,) = heads['set']
  file, line = event['where'].split(':')
  assert 'num_atten_heads=self.NUM_HEADS' in linecache.getline(file, int(line))
  assert (heads['default'], heads['value'], event['by']) == (
    '0',
    '2',
    'the flag NUM_HEADS=2',
  )
  for path in (
    'transformer_layer_params_tpl.tr_atten_tpl.num_heads',
    'x_layers[1].self_atten.num_heads',
  ):
    last = Why(f'task.stack.{path}')['set'][-1]
    assert last['by'] == 'its parent TransformerLayer, from task.stack.num_atten_heads'
  assert (
    Why('task.train.ema_decay')['set'][0]['where']
    == 'the flag task.train.ema_decay=0.5'
  )
  assert [e['by'] for e in Why('NUM_LAYERS')['set']] == ['Demo']
  assert (
    'task.train.max_steps' in cli('show', '--model=toys.Line', '--why=max_steps')[2]
  )


def test_changed_and_diff(cli, runs):
  changed = json.loads(cli('show', '--logdir', runs[0], '--changed', '--json')[1])
  assert (
    changed['task.net.hidden_layer_dims'] == '[3, 1]'
    and 'task.net.input_dim' not in changed
  )
  assert json.loads(cli('diff', *runs, '--json')[1]) == {
    'task.net.hidden_layer_dims': ['[3, 1]', '[5, 1]']
  }
  assert 'task.model_dim' in cli('diff', 'mt.text.Base', 'mt.text.Big')[1]


def test_compare(cli, runs, tmp_path):
  status, out, _ = cli(
    'compare', *runs, '--json', '--x=time', '--plot', tmp_path / 'p.png'
  )
  column = json.loads(out)[str(runs[1])]
  records = [
    json.loads(line) for line in (runs[1] / 'metrics.jsonl').read_text().splitlines()
  ]
  losses = [r['loss'] for r in records if r['dataset'] == 'dev']
  assert (status, column['best'], column['last']) == (0, min(losses), losses[-1])
  assert (
    column['task.net.hidden_layer_dims'] == '[5, 1]'
    and 'task.train.max_steps' not in column
  )
  assert (tmp_path / 'p.png').read_bytes().startswith(b'\x89PNG')
  assert "Did you mean 'absolute'" in cli('compare', *runs, '--metric=absolut')[2]


def test_hyperparameters_and_profiles_reach_tensorboard(cli, runs, tmp_path):
  (file,) = runs[0].glob('events.*')
  values = [
    v for e in tf.compat.v1.train.summary_iterator(str(file)) for v in e.summary.value
  ]
  assert b'task.train.learning_rate' in values[0].metadata.plugin_data.content
  assert (
    cli('train', '--model=toys.Line', '--logdir', tmp_path, '--profile=7:9')[0] == 2
  )
  assert (
    cli('train', '--model=toys.Line', '--logdir', tmp_path, '--profile=2:4')[0] == 0
  )
  assert list(tmp_path.glob('train/plugins/profile/*/*.xplane.pb'))


def test_grids_and_ranges():
  assert search_space.ParseGrid("a=[1, 2],'x,y',3") == ('a', ['[1, 2]', "'x,y'", '3'])
  for bad in 'a=1', 'a=2:1', 'a=0:1:log', 'a=x:y':
    with pytest.raises(errors.ConfigError, match='LOW:HIGH'):
      search_space.ParseRange(bad)
  space, trials = (
    search_space.SearchSpace(['kind=a,b'], ['x=-4.0:4', 'n=1:8:log'], 30),
    [],
  )
  for _ in range(space.size):
    settings = space.Next(trials)
    assert settings == space.Next(trials) and 1 <= int(settings['n']) <= 8
    trials.append(
      search_space.Trial(settings, 'done', [[10, abs(float(settings['x']) - 1)]])
    )
  assert sum(t.best for t in trials[-10:]) < sum(t.best for t in trials[:10])
  verdicts = [
    space.ShouldPrune(search_space.Trial({}, scores=[[10, s]]), trials) for s in (0, 9)
  ]
  assert verdicts == [False, True]


@pytest.mark.slow
def test_a_sweep_survives_an_interruption_and_a_failed_trial(tmp_path):
  command = [
    sys.executable,
    '-m',
    'lingo',
    'sweep',
    _LINE,
    f'--logdir={tmp_path}',
    '--json',
  ]
  command += ['--max_steps=20', '--grid=task.train.learning_rate=1e-6,-1,0.05']
  with subprocess.Popen(command) as first:
    while not (tmp_path / 'trial-001.log').exists() and first.poll() is None:
      time.sleep(0.05)
    first.send_signal(signal.SIGTERM)
  assert first.returncode == 143
  log = (tmp_path / 'trial-000.log').read_text()
  result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
  assert (tmp_path / 'trial-000.log').read_text() == log
  ranked = [(t['trial'][-1], t['status']) for t in result['trials']]
  assert ranked == [('2', 'done'), ('0', 'done'), ('1', 'failed')]
  again = subprocess.run(
    [sys.executable, '-m', *shlex.split(result['best_command'])], capture_output=True
  )
  assert b'is at step 20' in again.stdout


@pytest.mark.slow
def test_a_new_project_trains_and_registers_itself(cli, tmp_path):
  """Its other experiment, and its tests, run in a tutorial: see tests/test_docs.py."""
  folder, site = tmp_path / 'My $project', tmp_path / 'site'
  assert [cli('new', folder)[0] for _ in range(2)] == [0, 2]

  def Run(*arguments, cwd=folder):
    environment = os.environ | {'PYTHONPATH': str(site)}
    done = subprocess.run(
      [sys.executable, '-m', *arguments],
      cwd=cwd,
      env=environment,
      capture_output=True,
      text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

  trained = Run(
    'lingo', 'train', '--model=my_project.experiments.Spirals', '--logdir=run', '--json'
  )
  assert json.loads(trained)['dev']['accuracy'] > 0.95
  assert 'accuracy' in Run(
    'lingo', 'eval', f'--logdir={folder}/run', cwd=pathlib.Path('/')
  )
  Run('pip', 'install', '--no-deps', f'--target={site}', '.')
  assert 'my_project.experiments.Spirals' in Run('lingo', 'list', cwd=site)
