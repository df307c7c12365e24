import numpy as np
import pytest

import lingo
from lingo import trainer


@pytest.fixture
def run(tmp_path, capsys):
  def Run(*flags, model='toys.Line'):
    status = trainer.Main([f'--model={model}', f'--logdir={tmp_path / "run"}', *flags])
    return status, *capsys.readouterr()

  return Run


def _Scored(folder):
  return [int(file.stem[-8:]) for file in sorted(folder.glob('score-*'))]


def test_a_ported_experiment_learns_and_decodes(run, ported, tmp_path):
  status, _, err = run(
    '--run_locally=cpu',
    '--mode=sync',
    '--job=controller,trainer_client,evaler_test,decoder_test',
    '--model_params_override=task.train.plan.xla:False',
    '--logtostderr',
    model=ported,
  )
  assert status == 0, err
  assert (
    'accuracy: 1.0' in (tmp_path / 'run/decoder_test/score-00000030.txt').read_text()
  )
  assert _Scored(tmp_path / 'run/eval_test') == [30]


def test_jobs_run_apart(run, tmp_path):
  settings = (
    'task.train.max_steps:4;task.train.save_interval_steps:2;task.eval.interval_steps:0'
  )
  flags = [f'--model_params_override={settings}', '--saver_max_to_keep=5']
  assert run(*flags)[0] == 0
  assert lingo.Session(logdir=tmp_path / 'run').config.task.train.save_max_to_keep == 5
  assert run(*flags, '--job=evaler_dev')[0] == 0
  assert run(*flags, '--job=decoder_once_dev@2')[0] == 0
  assert _Scored(tmp_path / 'run/eval_dev') == [4]
  assert _Scored(tmp_path / 'run/decoder_dev') == [2]
  assert run(*flags, '--job=trainer,decoder_dev')[0] == 0
  assert _Scored(tmp_path / 'run/decoder_dev') == [2, 4]

  status, out, _ = run(*flags, '--mode=write_inference_graph')
  assert status == 0
  assert lingo.Predictor(out.strip()).Run('y', x=np.ones([2, 4])).shape == (2,)


def test_inspect_modes_write_nothing(run, tmp_path):
  file = tmp_path / 'overrides.txt'
  file.write_bytes(b'\xef\xbb\xbf# A note.\r\ntask.train.max_steps : 17\r\n')
  out = run('--mode=inspect_params', f'--model_params_file_override={file}')[1]
  assert 'task.train.max_steps : 17\n' in out
  assert 'task/net/net_0/w/var' in run('--mode=inspect_model')[1]
  assert (
    run('--mode=inspect_evaler')[1] == run('--mode=inspect_decoder')[1] == 'train,dev\n'
  )
  assert not (tmp_path / 'run').exists()


@pytest.mark.parametrize(
  ('flags', 'message'),
  [
    ('--mode=shell', '--mode=shell is not supported. Open a lingo.Session'),
    ('--run_locally=tpu', '--run_locally=tpu is not supported'),
    ('--job=executor_tpu', '--job=executor_tpu is not supported'),
    ('--job=evaler_once_dev', 'evaler_once_<set>@<step>'),
    ('--job=controller', 'Use --job=controller,trainer'),
    ('--job=trainer,evaler_tset', "no dataset 'tset'"),
    ('--worker_replicas=4', '--worker_replicas=4 is not supported'),
    ('--noenable_asserts', '--enable_asserts=false is not supported'),
    ('--model_params_override=a:1 --model_params_file_override=b', 'not both'),
    ('--model_params_override=task.train.max_step:1', 'max_steps'),
    ('--model_params_file_override=absent.txt', 'absent.txt'),
    ('--jobs=trainer', "Did you mean '--job'"),
  ],
)
def test_what_is_not_supported_is_refused_by_name(run, tmp_path, flags, message):
  status, _, err = run(*flags.split())
  assert status == 2 and message in err
  assert not (tmp_path / 'run').exists()
