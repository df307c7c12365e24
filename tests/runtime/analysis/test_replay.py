import gzip
import itertools
import json
import shlex
import subprocess

import numpy as np
import pytest

import families
import lingo
import parallel_toys
import toys
from lingo.runtime.analysis import replay, rerun, spikes


def test_a_spike_is_found_explained_and_removed(project):
  project.WriteData('data', {181: '0.5 0.5 30'})
  project.Train('run')
  files = project.Files('run')
  found, _ = project('replay', '--logdir=run', '--spikes', '--most=1', '--json')
  (spike,) = found['spikes']
  assert (spike['step'], spike['from_step'], spike['ordinary']['step']) == (23, 20, 22)
  assert found['matches_records'] and not found['caveats']
  worst = spike['examples'][0]
  assert (worst['file'], worst['line'], worst['features']['y']) == (
    'train.txt',
    181,
    30,
  )

  out, _ = project('replay', '--logdir=run', '--step=23', '--out=before')
  assert project.Files('run') == files
  # The same figures, from the weights of before the step and NumPy alone.
  w = toys.Weights(project.folder / 'before')
  rows = np.loadtxt('data/train.txt')[176:184]
  hidden = 1.5 * np.maximum(rows[:, :2] @ w['first.w'] + w['first.b'], 0)
  errors = (hidden @ w['last.w'] + w['last.b'])[:, 0] - rows[:, 2]
  losses = [x['loss'] for x in spike['examples']]
  assert losses == pytest.approx(sorted(errors**2, reverse=True), 1e-4)
  layers = {x['path']: x for x in spike['layers']}
  norm = np.hypot(np.linalg.norm(errors @ hidden), errors.sum()) * 2 / 8
  assert layers['gain']['activation'] == pytest.approx(
    np.sqrt(np.mean(hidden**2)), 1e-4
  )
  assert layers['last']['gradient'] == pytest.approx(norm, 1e-4)
  assert layers['last']['update'] == pytest.approx(0.01 * norm, 1e-3)
  assert layers['last']['ordinary']['gradient'] < norm / 5

  command = next(x for x in out.splitlines() if x.startswith('  lingo train'))
  assert '--without=train.txt:181 ' in command
  project(*shlex.split(command)[1:], '--set=task.train.summary_interval_steps=1')
  found, log = project('replay', '--logdir=NEW', '--spikes=23:30', '--json')
  assert found['steps'] == [] and 'replays' not in log
  assert project('audit', '--logdir=NEW', '--json')[0]['ok']


def test_a_step_that_was_not_finite_names_its_example_and_cause(project):
  project.WriteData('data', {3: '0.5 0.5 1e30'})
  project.Train('run', '--max_steps=3')
  found, _ = project('replay', '--logdir=run', '--step=1', '--json')
  assert found['examples'][0]['line'] == 3 and found['examples'][0]['stands_out']
  assert (
    'non-finite output is Fit' in found['not_finite'] and found['ordinary']['step'] == 2
  )
  assert (
    'has taken 3 steps' in project('replay', '--logdir=run', '--step=4', status=2)[1]
  )


def test_changed_code_is_shown_and_the_copy_still_runs(project):
  git = 'git', '-c', 'user.name=test', '-c', 'user.email=test@example.com'
  for command in ['init'], ['add', '.'], ['commit', '-m', 'Start']:
    subprocess.run([*git, *command], check=True, capture_output=True)
  project.Train('run', '--max_steps=10')
  code = json.loads((project.folder / 'run/run.json').read_text())['code']
  assert (
    code['commit'] == subprocess.getoutput('git rev-parse HEAD') and not code['dirty']
  )
  assert sorted(code['files']) == [project.code.name, project.layers.name]

  project.Edit('1.5', '2.5')
  diff = '-    return x * 1.5\n+    return x * 2.5'
  found, log = project('replay', '--logdir=run', '--step=10', '--json')
  assert diff in log and found['matches_records'] is False
  assert project('audit', '--logdir=run', '--saved_code', '--json')[0]['ok']
  assert diff in project('train', '--logdir=run', '--max_steps=20')[1]
  project.code.unlink()
  project.layers.unlink()
  found, _ = project('audit', '--logdir=run', '--json')  # Each step with its own code.
  assert found['ok'] and len(found['intervals']) == 2 and not found['caveats']


@pytest.mark.slow
def test_rows_run_alone_with_the_statistics_of_their_batch(tmp_path):
  toys.Trained(tmp_path, {'task.train.max_steps': 2}, parallel_toys.NormedLine)
  with rerun.Rerun(tmp_path) as again:
    found = replay.Step(again, 2)
  counted = [x for x in found['examples'] if x['weight']]
  mean = np.average(
    [x['loss'] for x in counted], weights=[x['weight'] for x in counted]
  )
  assert mean == pytest.approx(found['loss'], 1e-5) and len(counted) == 8


def test_noise_a_falling_loss_and_a_new_stage_are_no_spikes():
  noise = np.random.RandomState(0).normal(0, 0.1, 2000)
  losses = {i: 2 + 5 / (1 + i / 30) + x + 3 * (i > 1000) for i, x in enumerate(noise)}
  losses[700] += 1
  assert list(spikes.Find({k: {'loss': x} for k, x in losses.items()}, [1000])) == [700]


@pytest.mark.slow
@pytest.mark.parametrize(
  'key, setting',
  [('mt', 'PACK=True'), ('lm', 'DROPOUT=0.3'), ('joint', 'task.train.max_steps=8')],
)
def test_the_losses_of_examples_add_up_to_the_step_s(key, setting, tmp_path):
  family = (families.FAMILIES | families.RECORDED)[key]
  family.write(tmp_path)
  changes = [*family.Overrides(tmp_path), setting, 'task.eval.interval_steps=0']
  changes.append('task.eval.decode_interval_steps=0')
  lingo.Session(
    family.model, tmp_path / 'run', datadir=tmp_path, overrides=changes
  ).Train(3)
  with rerun.Rerun(tmp_path / 'run') as again:
    found = replay.Step(again, 3)
  examples = found['examples']
  mean = np.average(
    [x['loss'] for x in examples], weights=[x['weight'] for x in examples]
  )
  assert mean == pytest.approx(found['loss'], 1e-5) and not again.caveats
  for x in examples:
    line = (tmp_path / x['file']).read_text().splitlines()[x['line'] - 1]
    words = (
      json.loads(x['text'])[0] if key == 'joint' else x['text'].split('|')[0].split()
    )
    assert all(word in line for word in words)
  assert key == 'joint' or len(examples) > len({x['row'] for x in examples})


@pytest.mark.slow
def test_corrupted_pairs_of_multi30k_rank_first_and_are_removed(
  shared_data, tmp_path, cli
):
  for name in 'train.en', 'train.de':
    with gzip.open(shared_data / 'multi30k' / f'{name}.gz', 'rt') as file:
      lines = [line.strip() for line in itertools.islice(file, 12000)]
    if (
      name == 'train.de'
    ):  # Short ones, which training does not drop once they are garbled.
      short = [number for number, line in enumerate(lines, 1) if len(line) < 42]
      for number in (corrupted := short[:: len(short) // 20][:20]):
        lines[number - 1] = lines[number - 1][::-1]
    (tmp_path / name).write_text('\n'.join(lines) + '\n')
  settings = (
    'NUM_LAYERS=1 MODEL_DIM=32 HIDDEN_DIM=64 VOCAB_SIZE=1000 BATCH_TOKENS=3072 WARMUP_STEPS=40 '
    'SCHEDULE_STEPS=400 input.num_buckets=1 task.train.save_interval_steps=180 '
    'task.eval.interval_steps=0 task.eval.decode_interval_steps=0'
  )
  run = tmp_path / 'run'
  lingo.Session(
    'mt.multi30k.Tiny', run, datadir=tmp_path, overrides=settings.split()
  ).Train()
  ranked = set()
  with rerun.Rerun(run) as again:
    source = again.SetupOf(1).run.TrainInput(again.SetupOf(1).run.stages[0])
    for step, x in enumerate(itertools.islice(source.TrainBatches(180), 220), 181):
      if (
        planted := {item.line for item in x.contents.items}.intersection(corrupted)
      ) - ranked:
        examples = replay.Step(again, step)['examples']
        assert {x['line'] for x in examples[: len(planted)]} == planted
        ranked |= planted
  assert ranked == set(corrupted) and not again.caveats

  without = f'--without=train.de:{",".join(map(str, corrupted))}'
  status, _, log = cli(
    'train', f'--from={run}@180', f'--logdir={tmp_path}/clean', without
  )
  assert status == 0 and 'lines 20,' in log
