"""Written for Lingvo: beam search over a made-up model, and two learners' steps."""

import lingvo.compat as tf
import numpy as np
from lingvo.core import (
  beam_search_helper,
  layers,
  learner,
  optimizer,
  py_utils,
  schedule,
)

Map = py_utils.NestedMap
_SEARCHES = [
  {},
  {'num_hyps_per_beam': 1},
  {'num_hyps_per_beam': 2, 'length_normalization': 0.7, 'coverage_penalty': 0.3},
  {'coverage_penalty': 0.5, 'target_seq_length_ratio': 1.5, 'beam_size': 0.5},
  {'valid_eos_max_logit_delta': 1.0, 'batch_major_state': False},
  {'local_eos_threshold': -1.5, 'beam_size': 0.1, 'ensure_full_beam': True},
  {'num_hyps_per_beam': 1, 'force_eos_in_top_k': True},
  {'terminate_beams_independently': True, 'beam_size': 0.1},
  {'valid_eos_max_logit_delta': 0.1, 'force_eos_in_last_step': True},
]


def _Search(fields):
  """Each step's scores follow from the input and from every id so far."""
  p = beam_search_helper.BeamSearchHelper.Params()
  p.Set(name='search', target_seq_len=5, num_hyps_per_beam=3).Set(**fields)
  random, axis = np.random.RandomState(0), 0 if p.batch_major_state else 1
  logits, attention = (np.float32(1.5 * random.randn(97, n)) for n in (9, 4))
  source = Map(padding=tf.cast(tf.range(4)[:, None] > [3, 1, 2, 3, 3, 2], tf.float32))

  def Start(theta, source, width):
    sums = tf.tile(tf.range(6), [width])[:, None, None]
    found = Map(
      log_probs=tf.zeros([6 * width, 9]), atten_probs=tf.zeros([6 * width, 4])
    )
    return found, Map(sums=tf.transpose(sums, [axis, 1 - axis, 2]), time=tf.constant(0))

  def Step(theta, source, ids, state, width, t):
    sums = (tf.reshape(state.sums, [-1]) * 7 + ids[:, 0] + state.time) % 97
    found = Map(
      log_probs=tf.nn.log_softmax(tf.gather(logits, sums)),
      atten_probs=tf.nn.softmax(tf.gather(attention, sums)),
    )
    return found, Map(sums=tf.reshape(sums, tf.shape(state.sums)), time=state.time + 1)

  out = p.Instantiate().BeamSearchDecode(Map(), source, 0, Start, Step, lambda *x: x[3])
  return out.topk_ids, out.topk_lens, out.topk_scores


def _Learn(session, name, shape, sizes, **fields):
  """Returns a weight's first values after a step for each of `sizes` of gradient."""
  random = np.random.RandomState(1)
  w = tf.Variable(np.float32(random.randn(*shape)), name=name)
  grad = tf.placeholder(tf.float32, shape)
  p = learner.Learner.Params().Set(
    name=name, loss_name='loss', learning_rate=0.1, **fields
  )
  p.lr_schedule = schedule.Constant.Params()
  step = py_utils.GetOrCreateGlobalStepVar()
  op = p.Instantiate().Apply({'loss': (tf.reduce_sum(w * grad), 1.0)}, Map(w=w))[1]
  session.run(tf.global_variables_initializer())
  found = []
  for now, size in enumerate(sizes):
    step.load(now, session)
    session.run(op, {grad: size * random.randn(*shape)})
    found.append(session.run(w).ravel()[:2].tolist())
  return found


def Results():
  found = {}
  with tf.Graph().as_default(), tf.Session() as session:
    for fields in _SEARCHES:
      found[f'search {fields}'] = [x.tolist() for x in session.run(_Search(fields))]
    tracker = layers.GradNormTracker.Params().Set(
      name='t', decay=0.7, clip_threshold=2.0, grad_norm_clip_cap_min=5.0
    )
    found['tracker'] = _Learn(
      *(
        session,
        'a',
        [9],
        [0.3, 9, 0.2, 0.3, 1e-4, 0.1, 1, 1e3, 1, 50, 1, 1, 90, 90, 1],
      ),
      optimizer=optimizer.SGD.Params(),
      grad_norm_tracker=tracker,
    )
    for i, fields in enumerate(
      [
        {'decay_exponent_pow': 0.8, 'clipping_threshold': 1.0},
        {'beta1': 0.5, 'beta2': 0.9, 'multiply_by_parameter_scale': False},
        {'min_dim_size_to_factor': 5},
      ]
    ):
      p = optimizer.XLAShardingAdafactor.Params().Set(min_dim_size_to_factor=4)
      found[f'adafactor {fields}'] = _Learn(
        session, f'b{i}', [4, 2, 6], [1, 5, 1], optimizer=p.Set(**fields)
      )
  return found
