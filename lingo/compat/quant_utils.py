"""`lingvo.core.quant_utils`, with quantisation off. To quantise, export the model."""

import types
from typing import Any

import tensorflow as tf

from lingo import config
from lingo.compat import _adapting, _refusals, base_layer

__all__ = ['QuantizableLayer']
__getattr__ = _refusals.ForModule(__name__, __all__)


class QuantizableLayer(base_layer.BaseLayer):
  """Its ops are the plain ones. Setting a `qdomain` is an error."""

  fns = types.SimpleNamespace(
    qlogsigmoid=tf.math.log_sigmoid, qlogsoftmax=tf.nn.log_softmax
  )

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('qdomain', config.Params(), 'Each must be None.')
    p.qdomain.Define('default', None, 'It must be None.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    for name, domain in self.params.qdomain.IterParams():
      _adapting.Require(type(self).__name__, f'qdomain.{name}', domain, None)

  def TrackQActs(self, *act_names: str, **options: Any) -> None:
    """Without a domain there is nothing to track."""

  def QAct(self, act_name: str, act: Any, eval_only: bool = False) -> Any:
    return act

  def QWeight(self, w: Any, domain: str = 'default') -> Any:
    return w
