"""lm-evaluation-harness itself drives a model, on tasks that lie in local files."""

import json
import os
import subprocess
import sys

import pytest

import families
import lingo

pytestmark = pytest.mark.slow
_ROWS = [
  {'q': f'the {x}', 'options': ['cat', 'dog'], 'label': 0} for x in ('red', 'a', 'big')
]
_KINDS = {
  'choose': {
    'output_type': 'multiple_choice',
    'doc_to_choice': 'options',
    'doc_to_target': 'label',
    'metric_list': [{'metric': 'acc'}],
  },
  'roll': {'output_type': 'loglikelihood_rolling', 'doc_to_target': 'q'},
  'write': {
    'output_type': 'generate_until',
    'doc_to_target': 'q',
    'generation_kwargs': {'until': ['z'], 'max_gen_toks': 5, 'do_sample': False},
  },
}


@pytest.fixture
def tasks(tmp_path, monkeypatch):
  monkeypatch.setenv('HF_DATASETS_OFFLINE', '1')
  monkeypatch.setenv('HF_DATASETS_CACHE', str(tmp_path / 'datasets'))
  (folder := tmp_path / 'tasks').mkdir()
  (folder / 'rows.jsonl').write_text(''.join(json.dumps(x) + '\n' for x in _ROWS))
  for name, fields in _KINDS.items():
    files = {'data_files': {'test': str(folder / 'rows.jsonl')}}
    common = {'dataset_path': 'json', 'dataset_kwargs': files, 'test_split': 'test'}
    task = {'task': name, 'doc_to_text': 'q'} | common | fields
    (folder / f'{name}.yaml').write_text(json.dumps(task))
  return folder


def test_the_harness_gets_what_a_predictor_gives(tmp_path, tasks):
  logdir = families.Perturbed(tmp_path, 'gpt2').logdir
  flags = f'--model_args logdir={logdir} --tasks {",".join(_KINDS)} '
  flags += f'--include_path {tasks} --log_samples --output_path {tmp_path}/out'
  command = [sys.executable, '-m', 'lingo', 'harness', *flags.split()]
  subprocess.run(command, check=True, env=os.environ, cwd=tmp_path)

  def First(task):
    lines = next(tmp_path.glob(f'out/*/samples_{task}*')).read_text().splitlines()
    return json.loads(lines[0])['resps']

  predictor = lingo.Predictor(logdir, xla=False)
  scores = predictor.Score([('the red', ' cat'), ('the red', ' dog'), 'the red'])
  found = [*(x[0][0] for x in First('choose')), First('roll')[0][0]]
  assert [*map(float, found)] == pytest.approx([x.log_prob for x in scores], 1e-4)
  wanted = predictor.Predict('the red', temperature=0, max_length=5, stop='z')
  assert First('write') == [[wanted]]


def test_a_hook_scores_the_weights_of_its_step(tmp_path, tasks):
  from lingo.tasks import harness

  session = families.Perturbed(tmp_path, 'lm')
  hook = harness.Benchmarks.Params().Set(include_path=str(tasks), interval_steps=2)
  session.Train(3, hooks=[hook.Set(tasks=['roll'])])
  first, last = session.History('harness')
  assert (first['step'], last['step']) == (2, 3)
  scores = lingo.Predictor(session.logdir).Score([x['q'] for x in _ROWS])
  nats = -sum(x.log_prob for x in scores) / sum(len(x['q']) for x in _ROWS)
  assert last['roll/bits_per_byte'] == pytest.approx(nats / 0.693147, 1e-4)
  assert first['roll/bits_per_byte'] != last['roll/bits_per_byte']
