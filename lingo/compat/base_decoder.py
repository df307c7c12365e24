"""`lingvo.core.base_decoder`."""

from typing import Any, NamedTuple, NoReturn

from lingo import config, errors
from lingo.compat import _refusals, base_layer, beam_search_helper
from lingo.core import NestedMap

__all__ = ['BaseBeamSearchDecoder', 'BaseDecoder', 'DecoderOutput']
__getattr__ = _refusals.ForModule(__name__, __all__)


class DecoderOutput(NamedTuple):
  metrics: Any
  predictions: Any
  per_sequence: Any


class BaseDecoder(base_layer.BaseLayer):
  """Subclasses define `ComputePredictions` and `ComputeLoss`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('packed_input', False, 'For a subclass to read.')
    return p

  def FProp(
    self, theta: NestedMap, encoder_outputs: Any, targets: Any
  ) -> DecoderOutput:
    predictions = self.ComputePredictions(theta, encoder_outputs, targets)
    metrics, per_sequence = self.ComputeLoss(theta, predictions, targets)
    return DecoderOutput(metrics, predictions, per_sequence)


class BaseBeamSearchDecoder(BaseDecoder):
  """Subclasses also define `_InitBeamSearchStateCallback`, `_PreBeamSearchStepCallback`
  and `_PostBeamSearchStepCallback`."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('target_sos_id', 1, 'The first input.')
    p.Define('target_eos_id', 2, 'Ends a hypothesis.')
    p.Define('target_seq_len', 0, 'The most steps.')
    p.Define('beam_search', beam_search_helper.BeamSearchHelper.Params(), 'The search.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    p = self.params
    for name in 'target_sos_id', 'target_eos_id', 'target_seq_len':
      p.beam_search.Set(**{name: p.Get(name)})
    self.CreateChild('beam_search', p.beam_search)

  def AddExtraDecodingInfo(self, encoder_outputs: Any, targets: Any) -> Any:
    return encoder_outputs

  def BeamSearchDecode(
    self, encoder_outputs: Any, num_hyps_per_beam_override: int = 0
  ) -> beam_search_helper.BeamSearchDecodeOutput:
    return self.BeamSearchDecodeWithTheta(
      self.theta, encoder_outputs, num_hyps_per_beam_override
    )

  def BeamSearchDecodeWithTheta(
    self, theta: NestedMap, encoder_outputs: Any, num_hyps_per_beam_override: int = 0
  ) -> beam_search_helper.BeamSearchDecodeOutput:
    return self.beam_search.BeamSearchDecode(
      theta,
      encoder_outputs,
      num_hyps_per_beam_override,
      self._InitBeamSearchStateCallback,
      self._PreBeamSearchStepCallback,
      self._PostBeamSearchStepCallback,
    )

  def SampleTargetSequences(self, *args: Any, **kwargs: Any) -> NoReturn:
    raise errors.UnsupportedError(
      f'A ported decoder has only BeamSearchDecode. {_refusals.PAGE}'
    )

  GreedySearchDecode = BeamSearchDecodeBiased = SampleTargetSequences
  StochasticBeamSearchDecodeBiased = SampleTargetSequences
