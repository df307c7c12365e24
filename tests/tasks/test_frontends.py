"""The text frontends, against stand-ins for their models."""

import numpy as np
import pytest

from lingo import errors, text
from lingo.tasks import bert
from lingo.tasks.lm import frontend as lm_frontend
from lingo.tasks.mt import frontend as mt_frontend


def _Echo(ids, lengths, **_):
  scores = np.zeros([len(ids), 1])
  return {'ids': ids[:, None], 'lengths': lengths[:, None] - 1, 'scores': scores}


def _Repeat(ids, **_):
  return {'ids': np.broadcast_to(ids[:, 1:2], ids.shape)}


def _Classify(ids, paddings, **_):
  return {'probs': np.eye(2)[((paddings == 0).sum(1) > 50).astype(int)]}


def _Fill(ids, **_):
  return {'logits': np.eye(76)[np.broadcast_to(ids[:, 1:2], ids.shape)]}


_KINDS = {
  'mt': (mt_frontend.Translator, {}, _Echo, lambda line: line),
  'lm': (
    lm_frontend.Continuation,
    {'context': 512, 'max_length': 2},
    _Repeat,
    lambda line: line[0] * 2,
  ),
  'classifier': (
    bert.Labeller,
    {'context': 512, 'class_names': ['short', 'long']},
    _Classify,
    lambda line: 'long' if len(line) > 50 else 'short',
  ),
  'masked': (
    bert.MaskFiller,
    {'context': 512, 'mask_token': '_'},
    _Fill,
    lambda line: line.replace('_', line[0]),
  ),
}


def Predict(kind, lines, **options):
  cls, fields, model, _ = _KINDS[kind]
  p = cls.Params().Set(tokenizer=text.AsciiTokenizer.Params(), **fields | options)
  shapes = []

  def Run(name, **feeds):
    shapes.append(feeds['ids'].shape)
    return model(**feeds)

  return list(p.Instantiate().Predict(Run, lines)), shapes


@pytest.mark.parametrize('kind', _KINDS)
def test_a_long_line_runs_alone_and_keeps_its_place(kind):
  lines = ['ab_', 'c' * 400 + '_', 'de_', 'f_']
  results, shapes = Predict(kind, lines)
  assert results == [*map(_KINDS[kind][3], lines)]
  assert [(rows, length > 400) for rows, length in shapes] == [(3, False), (1, True)]


@pytest.mark.parametrize(
  'kind, options',
  [
    ('lm', {'context': 16}),
    ('classifier', {'context': 16}),
    ('mt', {'max_length': 30}),
  ],
)
def test_cuts_are_counted(kind, options, caplog):
  Predict(kind, ['a', 'b' * 30, 'c' * 30], **options)
  assert len(caplog.messages) == 1 and 'The input: cut 2 (' in caplog.text


@pytest.mark.parametrize('kind', _KINDS)
def test_unknown_tokens_get_a_warning(kind, caplog):
  Predict(kind, ['plain_'])
  assert not caplog.messages
  Predict(kind, ['a щи_'])
  assert 'tokens are unknown' in caplog.text


@pytest.mark.parametrize(
  'kind, line, options',
  [
    ('mt', 'a', {'beam_size': 10**6}),
    ('mt', 'a', {'beam_size': 1000, 'max_length': 1000}),
    ('mt', 'a' * 1000, {'beam_size': 1000}),
    ('mt', 'a' * 10_000, {}),
    ('lm', 'a', {'max_length': 10**6}),
    ('classifier', 'a', {'batch_size': 10**9}),
  ],
  ids=range(6),
)
def test_absurd_sizes_are_refused(kind, line, options):
  with pytest.raises(errors.UserError, match='the limit is'):
    Predict(kind, [line], **options)
