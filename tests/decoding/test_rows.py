import numpy as np
import pytest
import tensorflow as tf

from lingo import errors
from lingo.decoding import rows


@pytest.mark.parametrize(
  'settings',
  [(1.0, 0, 1.0), (0.7, 5, 1.0), (2.0, 0, 0.9), (3.0, 900, 0.5), (0.0, 0, 1.0)],
)
def test_a_draw_is_that_of_sorting_everything(settings):
  rng = np.random.RandomState(0)
  logits = rng.normal(0, 2, [60, 3000]).round(1).astype(np.float32)  # With ties.
  temperature, top_k, top_p = settings
  for x, uniform in zip(logits, rng.rand(60), strict=True):
    ids = np.argsort(-x, kind='stable')[: (top_k or None) if temperature else 1]
    probs = tf.nn.softmax(np.float64(x[ids]) / (temperature or 1)).numpy()
    totals = np.cumsum(probs[np.cumsum(probs) - probs < top_p])
    wanted = ids[np.sum(totals < uniform * totals[-1])]
    assert rows.Draw(x, uniform, rows.Settings(1, *settings)) == wanted


def _Said(data, **settings):
  settings = rows.Settings(len(data), **settings)
  row = rows.Row(
    [1], settings, 0, [0], lambda x: bytes(x).decode(errors='replace'), True
  )
  for byte in data:
    if not row.is_done:
      row.Append(byte)
  assert ''.join(x.text for x in row.tokens) == row.text
  return [x.text for x in row.tokens], row.tokens[-1].finish_reason


def test_text_waits_for_whole_characters_and_for_what_may_be_a_stop():
  assert _Said('aé'.encode()) == (['a', '', 'é'], 'length')
  assert _Said(b'ab\0c') == (['a', 'b', ''], 'stop')
  assert _Said(b'aXbXYc', stop=['XY']) == (['a', '', 'Xb', '', ''], 'stop')
  assert _Said(b'aX', stop=['XY']) == (['a', 'X'], 'length')


def test_penalties_lower_what_was_seen_but_not_its_log_probability():
  def Chosen(logits, **settings):
    row = rows.Row([0], rows.Settings(3, log_probs=1, **settings), 0, (), str)
    for _ in range(3):
      row.Choose(np.float32(logits), 0.0)
    assert row.tokens[0].rivals == [
      (0, pytest.approx(float(tf.nn.log_softmax(logits)[0]), 1e-5))
    ]
    return row.ids[1:]

  assert Chosen([3.0, 2.0, 1.6], repetition_penalty=2) == [1, 2, 0]
  assert Chosen([-1.0, -1.5, -9.0], repetition_penalty=2) == [1, 0, 0]
  assert Chosen([3.0, 2.5, 0.0], presence_penalty=1) == [0, 1, 0]
  assert Chosen([3.0, 1.5, 0.0], frequency_penalty=1) == [0, 0, 1]
  with pytest.raises(errors.RunError, match='not finite'):
    Chosen([np.nan, 0.0])
