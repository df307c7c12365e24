import pytest


def test_runs_with_the_same_checkpoints_need_no_replay(project):
  for run in 'a', 'b':
    project.Train(run, '--max_steps=2')
  assert project('bisect', 'a', 'b') == ('The runs are the same up to step 2.\n', '')


@pytest.mark.slow
def test_one_changed_line_of_data(project, monkeypatch):
  project.WriteData('edited', {131: '0.25 0.5 0'})
  project.Train('a')
  project.Train('b', data='edited')
  files = project.Files('a')
  found, _ = project('bisect', 'a', 'b', '--json')
  assert (found['step'], found['cause'], found['layer']) == (17, 'data', 'first')
  assert (found['tensor'], found['difference']['index']) == ('input_batch.x', [2, 0])
  assert found['records'][1] == {'file': 'train.txt', 'line': 131, 'text': '0.25 0.5 0'}
  assert project.Files('a') == files and not found['caveats']

  project.WriteData('data', {131: '0.25 0.5 0'})  # Only the cache has the first run's.
  again, _ = project('bisect', 'a', 'b', '--json')
  assert (again['step'], again['difference']) == (17, found['difference'])
  assert [x['line'] for x in again['records']] == [131, 131]

  monkeypatch.setenv('LINGO_CACHE', str(project.folder / 'empty'))
  out, log = project('bisect', 'a', 'b')
  assert 'in steps 11 to 20' in out and 'The cause is data' in out
  assert 'data has changed' in log


@pytest.mark.slow
def test_one_changed_constant_beside_a_change_that_has_no_effect(project):
  project.Train('a')
  project.Edit('1.5', '1.6')
  project.Train('b', '--set=task.train.clip_gradient_norm_to_value=1000')
  found, _ = project('bisect', 'a', 'b', '--json')
  assert (found['step'], found['cause'], found['layer']) == (1, 'code', 'gain')
  assert found['tensor'] == 'output 0 of gain.FProp'
  assert found['difference']['relative'] == pytest.approx(0.1 / 1.6, 1e-4)
  assert '+    return x * 1.6' in found['differences']['code']


@pytest.mark.slow
@pytest.mark.parametrize(
  'flags, cause',
  [
    (['--set=task.train.learning_rate=0.02', '--lanes=2'], 'config'),
    (
      ['--set=task.train.clip_gradient_norm_to_value=1000', '--microbatches=3'],
      'rounding',
    ),
  ],
)
def test_a_branch_with_another_config_and_plan(project, flags, cause):
  project.Train('a')
  project.Edit('class Gain', '# A comment.\nclass Gain')
  b = f'file://{project.folder}/b' if cause == 'config' else 'b'
  project('train', '--from=a@10', f'--logdir={b}', *flags)
  found, _ = project('bisect', 'a', b, '--json')
  assert (found['step'], found['cause']) == (11, cause)
  assert (found['difference']['relative'] < 1e-6) == (cause == 'rounding')
