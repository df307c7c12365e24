"""The registered experiments, on tiny models."""

import json
import shutil

import numpy as np
import pytest

import tiny_pretrained
from lingo import runtime
from lingo.tools import merge_lora

_NO_XLA = {'task.train.plan.xla': False}


def _Weights(session):
  return {w.path: w.variable.numpy() for w in session.task.Weights()}


@pytest.mark.slow
def test_lora_trains_merges_and_outlives_the_download(tmp_path):
  source = tiny_pretrained.WriteGpt2(tmp_path / 'model')
  (tmp_path / 'poem.txt').write_text('to be or not\n\n' * 60)
  overrides = {
    'PRETRAINED': source,
    'SEQ_LEN': 16,
    'LORA_RANK': 2,
    'SCHEDULE_STEPS': 20,
  }
  overrides |= {'LORA_LEARNING_RATE': 0.03, **_NO_XLA}
  run, merged = tmp_path / 'run', tmp_path / 'merged'
  session = runtime.Session(
    'lm.gpt2.FineTune', run, datadir=tmp_path, overrides=overrides
  )
  start, before = _Weights(session), session.Evaluate()['loss']
  session.Train(10)
  shutil.rmtree(source)
  session = runtime.Session(logdir=run)
  after = session.Train(20)['dev']['loss']
  assert after < before - 0.02
  moved = {k for k, x in _Weights(session).items() if not np.array_equal(x, start[k])}
  assert moved == {k for k in start if '.lora_' in k} and len(moved) == 8

  assert merge_lora.Main([f'--logdir={run}', f'--out={merged}']) == 0
  plain = runtime.Session(logdir=merged)
  assert _Weights(plain).keys() == start.keys() - moved
  assert plain.Evaluate()['loss'] == pytest.approx(after, abs=1e-4)
  assert plain.Train(22)['dev']['loss'] < after
  predictor = runtime.Predictor(plain.Export(tmp_path / 'export'))
  assert (
    predictor.Predict('to', max_length=5) == plain.Predict('to', max_length=5) != ''
  )
  assert merge_lora.Main([f'--logdir={merged}', f'--out={tmp_path / "again"}']) == 2


def test_a_classifier_learns_a_table_with_frozen_embeddings(tmp_path, cli):
  source = tiny_pretrained.WriteBert(tmp_path / 'model')
  table = 'Review,label\n' + 'aaa a,Good\n"zz, z",bad\nzzz,BAD\na a,good\n' * 10
  (tmp_path / 'reviews.csv').write_text(table)
  settings = {'PRETRAINED': source, 'MAX_LENGTH': 8, 'TEXT_COLUMN': 'review', **_NO_XLA}
  settings |= {'LEARNING_RATE': 0.01, 'SCHEDULE_STEPS': 100, 'TOKEN_BUDGET': 128}
  settings['task.train.freeze'] = json.dumps(['encoder.emb'])
  run = tmp_path / 'run'
  flags = [f'--set={key}={value}' for key, value in settings.items()]
  status, _, log = cli(
    'train',
    '--model=bert.text.Classifier',
    '--datadir',
    tmp_path,
    '--logdir',
    run,
    *flags,
  )
  assert status == 0, log
  start = _Weights(
    runtime.Session('bert.text.Classifier', datadir=tmp_path, overrides=settings)
  )
  shutil.rmtree(source)
  session = runtime.Session(logdir=run)
  kept = [k for k, x in _Weights(session).items() if np.array_equal(x, start[k])]
  assert kept == ['encoder.emb.wm']
  assert session.Predict(['a a', '', 'zzz']) == ['Good', '', 'bad']
  assert session.Decode('dev')['accuracy'] == 1


def test_the_masked_model_trains_and_fills_masks(tmp_path):
  source = tiny_pretrained.WriteBert(tmp_path / 'model')
  (tmp_path / 'train.txt').write_text('q q q q\nq q q\n' * 20)
  overrides = {'PRETRAINED': source, 'MAX_LENGTH': 8, 'SCHEDULE_STEPS': 30, **_NO_XLA}
  session = runtime.Session(
    'bert.text.MaskedLm',
    datadir=tmp_path,
    overrides=overrides | {'LEARNING_RATE': 0.05},
  )
  assert session.Train()['dev']['accuracy'] == 1
  assert session.Predict(['Q [MASK] q [MASK]', 'no mask']) == ['Q q q q', 'no mask']


@pytest.mark.slow
def test_verify_accepts_a_replacement_in_a_pretrained_model(tmp_path, cli):
  source = tiny_pretrained.WriteGpt2(tmp_path / 'model')
  status, out, log = cli(
    'verify',
    '--model=lm.gpt2.FineTune',
    *(
      f'--set={x}'
      for x in (f'PRETRAINED={source}', 'SEQ_LEN=8', 'task.train.plan.xla=False')
    ),
    '--replace=MultiHeadedAttention=FusedAttention',
    '--steps=1',
  )
  assert status == 0, out + log
