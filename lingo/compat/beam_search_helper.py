"""`lingvo.core.beam_search_helper`, in stock ops.

Axes: B inputs, K hypotheses for each, T steps, V vocabulary, S source steps. Callbacks see
hypothesis k of input b in row `k·B + b`. Unlike in `lingo.decoding`, a hypothesis that ends
leaves the beam, and the penalties only rank those that have ended.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from lingo import config, core
from lingo.compat import _adapting, _refusals
from lingo.core import NestedMap
from lingo.decoding import beam_search

__all__ = ['BeamSearchDecodeOutput', 'BeamSearchHelper']
__getattr__ = _refusals.ForModule(__name__, __all__)

_NEVER = -1e30


class BeamSearchDecodeOutput(NamedTuple):
  """The K best for each input. Where fewer have ended, the rest are empty and score 0.

  Attributes:
    topk_hyps: `[B, K]`, the ids as text. Lingvo has protos here.
    topk_ids: `[B·K, T]`, filled with zeros.
    topk_lens: `[B·K]`, with the end id.
    topk_scores: `[B, K]`.
  """

  topk_hyps: tf.Tensor
  topk_ids: tf.Tensor
  topk_lens: tf.Tensor
  topk_scores: tf.Tensor
  topk_decoded: Any = None
  other_states: Any = None


class BeamSearchHelper(config.Configurable):
  """Searches through three callbacks: to start, to score a step, and to follow it."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('name', 'beam_search', 'A label.')
    p.Define('num_hyps_per_beam', 8, 'How many hypotheses each source keeps.')
    p.Define('length_normalization', 0.0, 'Scores are over `(length / 5 + 1)` to this.')
    p.Define('coverage_penalty', 0.0, 'Weighs the penalty for sources left unattended.')
    p.Define('target_seq_length_ratio', 1.0, "Targets' length over sources', for that.")
    p.Define('valid_eos_max_logit_delta', 5.0, 'How far an end may trail the best id.')
    p.Define('local_eos_threshold', -100.0, 'The least log probability of an end.')
    p.Define('force_eos_in_top_k', False, 'Whether an end need not be among the best.')
    p.Define('force_eos_in_last_step', False, 'Whether all end at the last step.')
    p.Define('beam_size', 3.0, 'The search stops when the beam trails an end by this.')
    p.Define('ensure_full_beam', False, 'Whether it also waits for K ends.')
    p.Define('terminate_beams_independently', False, 'Whether each input stops alone.')
    p.Define('target_sos_id', 1, 'The first input.')
    p.Define('target_eos_id', 2, 'Ends a hypothesis.')
    p.Define('target_seq_len', 0, 'The most tokens that a hypothesis has.')
    p.Define(
      'batch_major_state', True, 'If not, rows are axis 1 of states of rank 3 up.'
    )
    _adapting.DefineRefused(
      p, target_eoc_id=-1, merge_paths=False, batch_major_compute=False
    )
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    _adapting.RequireDefaults(self.params)

  def BeamSearchDecode(
    self,
    theta: NestedMap,
    encoder_outputs: NestedMap,
    num_hyps_per_beam_override: int,
    init_beam_search_state: Callable[..., Any],
    pre_beam_search_step_callback: Callable[..., Any],
    post_beam_search_step_callback: Callable[..., Any],
    max_steps: Any = None,
  ) -> BeamSearchDecodeOutput:
    p, given = self.params, (theta, encoder_outputs)
    width = max(num_hyps_per_beam_override, 0) or p.num_hyps_per_beam
    steps = p.target_seq_len if max_steps is None else max_steps
    first, states = init_beam_search_state(*given, width)
    rows, sources = core.GetShape(first.atten_probs, 2)
    shape = [batch := rows // width, width]

    def ByInput(x: tf.Tensor) -> tf.Tensor:
      x = tf.reshape(tf.cast(x, tf.float32), [width, batch, -1])
      return tf.transpose(x, [1, 0, 2])

    def Extend(t: Any, last: Any, live: Any, ended: Any, states: Any) -> list[Any]:
      found, states = pre_beam_search_step_callback(*given, last, states, width, t)
      log_probs = ByInput(found.log_probs)
      live.attended += ByInput(found.atten_probs)
      ended = self._Ended(t, steps, live, ended, log_probs, encoder_outputs)
      is_end = tf.equal(tf.range(tf.shape(log_probs)[2]), p.target_eos_id)
      totals = live.totals[..., None] + tf.where(is_end, _NEVER, log_probs)
      totals, parents, ids = beam_search.BestChildren(totals, width)
      live = live.Transform(lambda x: tf.gather(x, parents, batch_dims=1))
      live.update(totals=totals, ids=_Written(live.ids, t, ids))
      ended.is_done |= self._IsDone(live, ended)
      order = tf.reshape(tf.transpose(parents * batch + tf.range(batch)[:, None]), [-1])
      last = tf.reshape(tf.transpose(ids), [-1, 1])
      states = states.Transform(lambda x: self._Reordered(x, order))
      states = post_beam_search_step_callback(*given, last, states)
      return [t + 1, last, live, ended, states]

    def GoesOn(t: Any, last: Any, live: Any, ended: Any, states: Any) -> tf.Tensor:
      return (t < steps) & ~tf.reduce_all(ended.is_done)

    empty = tf.zeros([*shape, steps], tf.int32)
    live = NestedMap(
      totals=tf.zeros(shape) + tf.where(tf.range(width) > 0, _NEVER, 0.0),
      ids=empty,
      attended=tf.zeros([*shape, sources]),
    )
    ended = NestedMap(
      hyps=NestedMap(
        scores=tf.fill(shape, _NEVER), ids=empty, lengths=tf.zeros(shape, tf.int32)
      ),
      best=tf.fill([batch], _NEVER),
      is_done=tf.zeros([batch], tf.bool),
    )
    last = tf.cast(first.get('step_ids', tf.fill([rows, 1], p.target_sos_id)), tf.int32)
    start = [tf.constant(0), last, live, ended, states]
    ranks = tf.nest.map_structure(_AnySizes, start)
    *_, ended, states = tf.while_loop(GoesOn, Extend, start, ranks)
    ids, lengths = ended.hyps.ids, ended.hyps.lengths
    words = tf.where(tf.sequence_mask(lengths, steps), tf.as_string(ids), '')
    return BeamSearchDecodeOutput(
      tf.strings.strip(tf.strings.reduce_join(words, -1, separator=' ')),
      tf.reshape(ids, [-1, steps]),
      tf.reshape(lengths, [-1]),
      tf.where(lengths > 0, ended.hyps.scores, 0.0),
      other_states=states,
    )

  def _Ended(
    self, t: Any, steps: Any, live: Any, ended: Any, log_probs: tf.Tensor, source: Any
  ) -> NestedMap:
    """Adds to `ended` those of `live` that may end now, and keeps the K best."""
    p, width = self.params, tf.shape(log_probs)[1]
    ending = log_probs[..., p.target_eos_id]
    totals = live.totals + ending
    may_end = ending > tf.reduce_max(log_probs, -1) - p.valid_eos_max_logit_delta
    may_end &= ending > p.local_eos_threshold
    if not p.force_eos_in_top_k:
      rank = tf.reduce_sum(tf.cast(log_probs > ending[..., None], tf.int32), -1)
      may_end &= rank < width + 1
    may_end |= tf.equal(t + 1, steps) & p.force_eos_in_last_step
    may_end &= totals > _NEVER / 2
    if p.terminate_beams_independently:
      may_end &= ~ended.is_done[:, None]
    scores = totals / (tf.cast(t + 1, tf.float32) / 5 + 1) ** p.length_normalization
    if p.coverage_penalty:
      ratio = p.target_seq_length_ratio
      covered = tf.math.log(tf.clip_by_value(live.attended / ratio, 0.001, 0.5))
      is_real = tf.sequence_mask(_SourceLengths(source), tf.shape(covered)[2])
      covered = tf.reduce_sum(tf.where(is_real[:, None], covered, 0.0), -1)
      scores += ratio * p.coverage_penalty * covered
    new = NestedMap(
      scores=tf.where(may_end, scores, _NEVER),
      ids=_Written(live.ids, t, tf.fill(tf.shape(totals), p.target_eos_id)),
      lengths=tf.where(may_end, t + 1, 0),
    )
    both = tf.nest.map_structure(lambda *xs: tf.concat(xs, 1), ended.hyps, new)
    kept = tf.math.top_k(both.scores, width).indices
    best = tf.reduce_max(tf.where(may_end, totals, _NEVER), 1)
    return NestedMap(
      hyps=both.Transform(lambda x: tf.gather(x, kept, batch_dims=1)),
      best=tf.maximum(ended.best, best),
      is_done=ended.is_done,
    )

  def _IsDone(self, live: NestedMap, ended: NestedMap) -> tf.Tensor:
    p = self.params
    trails = tf.reduce_max(live.totals, 1) <= ended.best - p.beam_size
    is_full = tf.reduce_all(ended.hyps.lengths > 0, 1)
    return trails & is_full if p.ensure_full_beam else trails

  def _Reordered(self, x: Any, order: tf.Tensor) -> Any:
    if not (tf.is_tensor(x) and x.shape.rank):
      return x
    is_time_major = x.shape.rank > 2 and not self.params.batch_major_state
    return tf.gather(x, order, axis=int(is_time_major))


def _AnySizes(x: Any) -> tf.TensorShape:
  rank = tf.convert_to_tensor(x).shape.rank
  return tf.TensorShape(None if rank is None else [None] * rank)


def _Written(ids: tf.Tensor, t: Any, new: tf.Tensor) -> tf.Tensor:
  return tf.where(tf.equal(tf.range(tf.shape(ids)[2]), t), new[..., None], ids)


def _SourceLengths(encoder_outputs: NestedMap) -> tf.Tensor:
  if 'seq_lengths' in encoder_outputs:
    return encoder_outputs.seq_lengths
  padding = tf.cast(tf.nest.flatten(encoder_outputs.padding)[0], tf.float32)
  return tf.cast(tf.round(tf.reduce_sum(1 - padding, 0)), tf.int32)
