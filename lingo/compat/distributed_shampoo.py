"""`lingvo.core.distributed_shampoo`."""

from lingo.compat import _refusals
from lingo.optim import PartitionConfig, TensorPartitioner

__all__ = ['PartitionConfig', 'TensorPartitioner']
__getattr__ = _refusals.ForModule(__name__, __all__)
