"""Exports for CTranslate2 and LiteRT give their runs' answers."""

import json

import pytest

import families
import lingo
import tiny_pretrained
from lingo import errors
from lingo.tasks import deployment, pretrained

pytestmark = pytest.mark.slow
_GREEDY = {'temperature': 0, 'max_length': 8}
_ATTENTION = 'task.stack.transformer_layer_params_tpl.tr_atten_tpl.atten_tpl'


def _Both(logdir, engine, **options):
  out = deployment.Export(logdir, logdir.parent / 'out', engine, **options)
  return lingo.Predictor(logdir, xla=False), lingo.Predictor(out)


@pytest.mark.parametrize('name', ['llama', 'llama3', 'qwen2', 'qwen3', 't5', 'flan-t5'])
def test_ctranslate2_runs_each_family(tmp_path, name):
  source = tiny_pretrained.WriteRecorded(name, tmp_path / 'model')
  settings = json.loads((file := tmp_path / 'model/config.json').read_text())
  windowless = {
    k: x for k, x in settings.items() if 'window' not in k and k != 'layer_types'
  }
  file.write_text(json.dumps(windowless))
  run, export = _Both(pretrained.MakeRun(source, tmp_path / 'run'), 'ctranslate2')
  options = {'beam_size': 1, 'max_length': 8} if 't5' in name else _GREEDY
  lines = ['Hi', 'A longer line']
  assert export.Predict(lines, **options) == run.Predict(lines, **options)


@pytest.mark.parametrize(
  ('key', 'changes', 'options'),
  [
    ('lm', [], _GREEDY),
    ('lm', [f'{_ATTENTION}=MultiHeadedAttention'], _GREEDY),
    ('gpt2', [], _GREEDY),
    ('mt', [], {'beam_size': 1}),
  ],
)
def test_ctranslate2_runs_lingos_own_models(tmp_path, key, changes, options):
  run, export = _Both(families.Perturbed(tmp_path, key, *changes).logdir, 'ctranslate2')
  lines, pair = ['red cat', 'the dog runs red', 'a'], [('red cat', 'rot')]
  assert export.Predict(lines, **options) == run.Predict(lines, **options)
  assert export.Score(pair)[0][:2] == pytest.approx(run.Score(pair)[0][:2], 1e-4)
  with pytest.raises(errors.ConfigError, match='Export again'):
    export.Load(run._run.directory.path)


def test_a_translation_that_is_cut_does_not_depend_on_its_batch(tmp_path):
  export = _Both(families.Perturbed(tmp_path, 'mt').logdir, 'ctranslate2')[1]
  alone, beside = (
    export.NBest('red', 2),
    export.NBest(['red', 'red cat runs dog'], 2)[0],
  )
  assert [x.score for x in beside] == pytest.approx([x.score for x in alone], 1e-4)
  assert alone[0].text != alone[1].text


def test_ctranslate2_runs_whisper(tmp_path, shared_data):
  logdir = pretrained.MakeRun('openai/whisper-tiny', tmp_path / 'run')
  run, export = _Both(logdir, 'ctranslate2')
  clip = str(min(x for x in (shared_data / 'ljspeech').rglob('LJ*') if x.is_file()))
  assert export.Predict(clip) == run.Predict(clip) != ''


@pytest.mark.parametrize('key', ['classifier', 'tagging', 'image', 'asr'])
def test_litert_runs_classifiers_taggers_and_ctc(tmp_path, key):
  run, export = _Both(families.Perturbed(tmp_path, key).logdir, 'litert')
  lines = ['aaa', 'red cat runs zz']
  if key in ('image', 'asr'):
    lines = [
      *map(str, sorted([*tmp_path.glob('*.wav'), *tmp_path.glob('train/*/*')])[:3])
    ]
  for given in lines, lines[:1]:
    assert export.Predict(given) == run.Predict(given)


@pytest.mark.parametrize(
  ('key', 'engine'), [('mt', 'ctranslate2'), ('tagging', 'litert')]
)
def test_int8_is_smaller_and_says_what_it_costs(tmp_path, cli, key, engine):
  logdir, sizes = families.Perturbed(tmp_path, key, 'MODEL_DIM=64').logdir, []
  for flags in [], ['--quantize=int8']:
    command = (
      'export',
      f'--logdir={logdir}',
      f'--out={tmp_path}/out',
      f'--format={engine}',
    )
    status, _, err = cli(*command, *flags)
    assert status == 0, err
    sizes.append(next(tmp_path.glob('out/model.*')).stat().st_size)
  gap = json.loads((tmp_path / 'out/export.json').read_text())['largest_difference']
  assert f'In int8, the outputs are within {gap:.1e}' in err and 1e-4 < gap < 1
  assert sizes[1] < sizes[0]


@pytest.mark.parametrize(
  ('change', 'engine', 'error'),
  [
    (f'{_ATTENTION}.window=3', 'ctranslate2', 'it has a window'),
    (
      '--replace TransformerFeedForwardLayer=MoeFeedForwardLayer',
      'ctranslate2',
      'no dense',
    ),
    (f'{_ATTENTION}.rope_tpl.min_timescale=2', 'ctranslate2', "differ from the run's"),
    ('NUM_LAYERS=1', 'litert', 'use --format=ctranslate2'),
  ],
)
def test_what_an_engine_would_get_wrong_is_not_exported(
  tmp_path, change, engine, error
):
  logdir = families.Perturbed(tmp_path, 'lm', change).logdir
  with pytest.raises((errors.ConfigError, errors.RunError), match=error):
    deployment.Export(logdir, tmp_path / 'out', engine, quantize='int8')
  assert not (tmp_path / 'out').exists()
