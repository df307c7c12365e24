"""What the system refuses, and what lingo must: always a message, and nothing lost."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest
import tensorflow as tf

import toys
from lingo import fs, layers
from lingo.config import names, sources
from lingo.runtime.storage import assets


@pytest.fixture(scope='module')
def finished(tmp_path_factory):
  top = tmp_path_factory.mktemp('finished')
  corpus = toys.WriteCorpus(top / 'corpus/train.txt')
  for seed, name in enumerate(['dev', 'test', 'other']):
    toys.WriteCorpus(corpus / f'{name}.txt', 8, seed + 1)
  settings = {'task.train.plan.xla': False, 'task.train.max_steps': 1}
  session = toys.Trained(top / 'run', settings, toys.Lm, datadir=corpus)
  session.Export(top / 'run/export')
  return top


@pytest.fixture
def run(finished, tmp_path):
  return shutil.copytree(finished / 'run', tmp_path / 'run')


def test_other_data_settings_or_weights_leave_the_run_s_scores(
  cli, finished, run, tmp_path
):
  def Scores(*flags):
    assert cli('eval', f'--logdir={run}', *flags)[0] == 0
    return {f.parent.name: f.read_text() for f in run.glob('eval_*/score-*')}

  own = Scores('--dataset=test')
  moved = shutil.copytree(finished / 'corpus', tmp_path / 'moved')
  assert Scores(f'--datadir={moved}', '--set=task.train.max_steps=9') == own
  for name in 'dev', 'test':
    shutil.copy(moved / 'other.txt', moved / f'{name}.txt')
  others = [
    [f'--datadir={moved}'],
    [f'--datadir={moved}', '--dataset=test'],
    ['--set=datasets.dev.file_datasource.file_pattern=other.txt'],
    ['--set=task.eval.samples_per_summary=1'],
    [f'--checkpoint={finished}/run'],
  ]
  for count, flags in enumerate(others, 1):
    found = Scores(*flags)
    assert found.items() > own.items() and len(found) == len(own) + count
  about = ''.join(f.read_text() for f in run.glob('eval_dev-*/about.txt'))
  assert 'task.eval.samples_per_summary: 0 -> 1' in about


def test_a_run_that_cannot_be_written_to_still_prints_its_scores(cli, run, monkeypatch):
  def Refuse(**kwargs):
    raise OSError(30, 'Read-only file system')

  monkeypatch.setattr(fs.tempfile, 'mkdtemp', Refuse)
  status, out, err = cli('eval', f'--logdir={run}', '--json')
  assert status == 0 and json.loads(out)['loss'] > 0 and 'Read-only' in err


def test_a_full_disk_in_an_export_is_a_message(cli, run, monkeypatch):
  def Fail(*args):
    raise tf.errors.ResourceExhaustedError(None, None, 'x; No space left on device')

  before = sorted(run.rglob('*'))
  monkeypatch.setattr(tf.saved_model, 'save', Fail)
  status, _, err = cli('export', f'--logdir={run}', f'--out={run}/export')
  assert status == 1 and 'Is the disk full?' in err and sorted(run.rglob('*')) == before


@pytest.mark.parametrize(
  'file, change',
  [
    ('run.json', lambda x: [x]),
    ('run.json', lambda x: x | {'overrides': 3}),
    ('run.json', lambda x: x | {'data': {'dev': []}}),
    ('run.json', lambda x: x | {'sources': {'a': 1}}),
    ('control/config.json', lambda x: x | {'config': []}),
    ('control/config.json', lambda x: x | {'config': {'params': {'task': 3}}}),
    (
      'control/config.json',
      lambda x: json.loads(json.dumps(x).replace('"float32"', '[]')),
    ),
    ('export/export.json', lambda x: x | {'subgraphs': 3}),
    ('export/export.json', lambda x: x | {'weights': []}),
    ('export/export.json', lambda x: x | {'frontend': {'tuple': 3}}),
  ],
)
def test_json_of_the_wrong_type_is_a_message(cli, run, file, change):
  (run / file).write_text(json.dumps(change(json.loads((run / file).read_text()))))
  folder = run / 'export' if file.startswith('export') else run
  status, _, err = cli('predict', f'--logdir={folder}', 'the')
  assert status == 2 and str(folder) in err


def test_a_follower_ends_when_no_trainer_runs(cli, run):
  flags = '--set=task.train.max_steps=9', '--set=task.eval.follow_patience_seconds=0.1'
  status, out, err = cli('eval', f'--logdir={run}', '--follow', *flags)
  assert status == 1 and 'loss' in out and 'No trainer is running' in err


_SCRIPT = """
import shutil
import lingo, toys

class Task(toys.Regression):
  def ComputePredictions(self, theta, batch):
    return SCALE * super().ComputePredictions(theta, batch)

class Experiment(toys.Line):
  def Task(self):
    return super().Task().Set(cls=Task)

SCALE = 2.0
shutil.rmtree('run', ignore_errors=True)
open('starts', 'a').write('x')
print(lingo.Session(Experiment, 'run').Train()['dev']['loss'])
"""


def Python(*args, cwd, **options):
  env = os.environ | {'PYTHONPATH': os.path.dirname(toys.__file__)}
  return subprocess.run(
    [sys.executable, *args], cwd=cwd, env=env, capture_output=True, text=True, **options
  )


@pytest.mark.slow
def test_opening_the_run_of_an_unguarded_script_does_not_run_it_again(tmp_path):
  (tmp_path / 'script.py').write_text(_SCRIPT)
  trained = Python('script.py', cwd=tmp_path)
  scored = Python('-m', 'lingo', 'eval', '--logdir=run', '--json', cwd=tmp_path)
  assert json.loads(scored.stdout)['loss'] == pytest.approx(float(trained.stdout), 1e-5)
  assert (tmp_path / 'starts').read_text() == 'x'


def test_an_unguarded_script_is_read_as_far_as_it_sets_what_its_classes_read(tmp_path):
  (tmp_path / 'late.py').write_text(
    'SCALE = 2\n'
    'class A:\n  def F(self):\n    local = 1\n    return SCALE * A.size * local\n'
    'SCALE *= 5\nA.size = len("abc")\nlocal = 1 / 0 * SCALE\n'
  )
  assert sources.ImportFile(tmp_path / 'late.py', was_main=True).A().F() == 30


def test_two_vocabularies_cannot_pass_for_each_other(tmp_path):
  for name in 'ab':
    (tmp_path / name).write_text(name)
  a, b = assets.Digests(tmp_path).values()
  assert assets.Lacking({'a': b, 'b': a, 'c': a}, tmp_path) == ['a', 'b']


def test_naming_a_file_that_trains_does_not_train(cli, tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  (tmp_path / 'trains.py').write_text(_SCRIPT)
  status, _, err = cli('inspect', '--model=trains.py:Experiment')
  assert status == 0 and '__main__' in err and not (tmp_path / 'run').exists()


@pytest.mark.slow
@pytest.mark.parametrize(
  'flag, message',
  [
    ('--set=NUM_LAYERS=100000', 'the limit is 2,048'),
    ('--set=MODEL_DIM=1000000', 'this process can have 6.0 GiB'),
    ('--workers=1000', '8 for each core'),
    ('--microbatches=17', 'more than the 16 rows'),
    ('--replicas=100000', 'but the limit is'),
    (f'--set=task.train.freeze={"[" * 5000}{"]" * 5000}', 'depth'),
    (f'--set=task{".train" * 5000}=1', 'depth'),
  ],
  ids=lambda text: text[:24],
)
def test_absurd_sizes_are_refused_under_a_cap_on_memory(
  finished, tmp_path, flag, message
):
  done = Python(
    *('-m', 'lingo', 'train', '--model=lm.text.Tiny', '--logdir=run', flag),
    f'--datadir={finished}/corpus',
    cwd=tmp_path,
    preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30)),
  )
  assert (
    done.returncode == 2 and message in done.stderr and not (tmp_path / 'run').exists()
  )


class Greedy(layers.DropoutLayer):
  def FProp(self, theta, inputs):
    return inputs + tf.reduce_max(
      tf.tile(inputs[None, None], [2**22, 2**22, 1, 1]), [0, 1]
    )


def test_running_out_of_memory_names_the_flags_that_help(cli, tmp_path):
  flags = '--model=toys.Line', f'--logdir={tmp_path}', '--set=task.net.dropout=Greedy'
  status, _, err = cli('train', *flags)
  assert status == 1 and '--microbatches' in err


@pytest.mark.slow
@pytest.mark.parametrize('library', ['numpy', 'libtensorflow_framework', '_pywrap_tfe'])
def test_ctrl_c_during_imports_is_quiet(library):
  command = [sys.executable, '-m', 'lingo', 'list']
  with subprocess.Popen(
    command,
    stderr=subprocess.PIPE,
    preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
  ) as process:
    while library not in open(f'/proc/{process.pid}/maps').read():  # noqa: SIM115
      assert process.poll() is None
      time.sleep(0.005)
    process.send_signal(signal.SIGINT)
    assert (process.stderr.read(), process.wait()) == (b'', 130)


def test_an_ambiguous_class_name_lists_the_full_names(cli, tmp_path, monkeypatch):
  monkeypatch.setitem(
    names.CONFIGURABLE, 'LayerNorm', dict(names.CONFIGURABLE['LayerNorm'])
  )
  (tmp_path / 'norms.py').write_text(
    'from lingo import layers\nfrom toys import Lm\nclass LayerNorm(layers.LayerNorm): pass\n'
  )
  show = 'inspect', f'--model={tmp_path}/norms.py:Lm'
  for flag in '--set=task.stack.layernorm_tpl=', '--replace=stack.final_ln=':
    status, _, err = cli(*show, f'{flag}LayerNorm')
    assert status == 2 and 'lingo.layers.LayerNorm, norms.LayerNorm' in err
    for name in 'lingo.layers.LayerNorm', 'norms.LayerNorm':
      assert cli(*show, flag + name)[0] == 0
