"""The names that the tensors of a `TrainState` have in a checkpoint."""

from typing import Any

from lingo.runtime.state.train_state import Key, TrainState
from lingo.runtime.storage import checkpoints

_NAMES = {
  'weights': '{path}',
  'optimizer': 'optimizer/{learner}/{path}/{slot}',
  'averages': 'ema/{path}',
  'loss_scale': 'loss_scale/{slot}',
}


def ToCheckpoint(
  state: TrainState, step: int, notes: dict[str, Any]
) -> checkpoints.Checkpoint:
  tensors = {_NAMES[k.part].format(**k._asdict()): x for k, x in state.Leaves().items()}
  return checkpoints.Checkpoint(step, tensors, notes)


def StateOf(checkpoint: checkpoints.Checkpoint) -> TrainState:
  """Reads nothing yet. Tensors of other names, as in a foreign bundle, are left out."""
  leaves = {}
  for name, x in checkpoint.tensors.items():
    match name.split('/'):
      case [path]:
        leaves[Key('weights', path)] = x
      case ['optimizer', *learner, path, slot]:
        leaves[Key('optimizer', path, '/'.join(learner), slot)] = x
      case ['ema', path]:
        leaves[Key('averages', path)] = x
      case ['loss_scale', slot]:
        leaves[Key('loss_scale', slot=slot)] = x
  return TrainState.Of(leaves)
