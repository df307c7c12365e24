import itertools

import numpy as np
import pytest
import tensorflow as tf

from lingo import decoding

_V, _T, _EOS = 3, 4, 0
# A toy model whose logits depend on its input and on the whole prefix.
_TABLE = (
  np.random.default_rng(0).normal(size=[6, (_V + 1) ** (_T + 1), _V]).astype(np.float32)
)
_LIMITS = [4, 4, 4, 3, 2, 1]


def LogProbs(row, prefix):
  state = 0
  for token in (_V - 1, *prefix):
    state = state * (_V + 1) + token + 1
  return _TABLE[row, state] - np.log(np.exp(_TABLE[row, state]).sum())


def Search(beam_size, **options):
  rows = np.repeat(np.arange(len(_TABLE), dtype=np.int32), beam_size)

  def Step(ids, state, t):
    state = state * (_V + 1) + ids + 1
    return tf.gather_nd(_TABLE, tf.stack([rows, state], 1)), state

  return decoding.BeamSearch(
    Step,
    tf.zeros_like(rows),
    tf.constant(_LIMITS),
    sos_id=_V - 1,
    eos_id=_EOS,
    beam_size=beam_size,
    **options,
  )


def Texts(found):
  return [
    [tuple(ids[:n].tolist()) for ids, n in zip(*row, strict=True)]
    for row in zip(found.ids.numpy(), found.lengths.numpy(), strict=True)
  ]


@pytest.mark.parametrize('alpha', [0.0, 0.6, 3.0])
def test_a_wide_beam_equals_exhaustive_search(alpha):
  found = Search(16, alpha=alpha, n_best=3)
  for row, limit in enumerate(_LIMITS):
    scores = {
      text: sum(LogProbs(row, text[:i])[x] for i, x in enumerate((*text, _EOS)))
      / ((6 + n) / 6) ** alpha
      for n in range(limit)
      for text in itertools.product((1, 2), repeat=n)
    }
    best = sorted(scores, key=scores.get, reverse=True)[:3]
    assert Texts(found)[row][: len(best)] == best
    np.testing.assert_allclose(
      found.scores[row, : len(best)], [scores[t] for t in best], 1e-5
    )


def test_a_beam_of_one_is_greedy():
  for row, (text,) in enumerate(Texts(Search(1, alpha=3.0))):
    greedy = ()
    while (
      len(greedy) + 1 < _LIMITS[row]
      and (token := LogProbs(row, greedy).argmax()) != _EOS
    ):
      greedy += (token,)
    assert text == greedy


@pytest.mark.parametrize('alpha', [0.0, 2.0])
def test_early_stopping_and_fixed_shapes_change_nothing(alpha):
  expected = Texts(Search(3, alpha=alpha, n_best=2, stop_early=False))
  assert Texts(Search(3, alpha=alpha, n_best=2)) == expected
  padded = tf.function(
    lambda: Search(3, alpha=alpha, n_best=2, padded_length=_T), jit_compile=True
  )()
  assert padded.ids.shape == [6, 2, _T] and Texts(padded) == expected
