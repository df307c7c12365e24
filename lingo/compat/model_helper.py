"""`lingvo.core.model_helper`."""

from lingo import config
from lingo.compat import _adapting, _refusals, rnn_layers

__all__ = ['CreateBidirectionalRNNParams', 'CreateUnidirectionalRNNParams']
__getattr__ = _refusals.ForModule(__name__, __all__)


def CreateUnidirectionalRNNParams(
  layer_params: config.Params, cell_params: config.Params
) -> config.InstantiableParams:
  _adapting.Require('RNN', 'unidi_rnn_type', layer_params.unidi_rnn_type, 'func')
  return rnn_layers.FRNN.Params().Set(cell=cell_params)


def CreateBidirectionalRNNParams(
  layer_params: config.Params,
  forward_cell_params: config.Params,
  backward_cell_params: config.Params,
) -> config.InstantiableParams:
  _adapting.Require('RNN', 'bidi_rnn_type', layer_params.bidi_rnn_type, 'func')
  p = rnn_layers.BidirectionalFRNN.Params()
  return p.Set(fwd=forward_cell_params, bak=backward_cell_params)
