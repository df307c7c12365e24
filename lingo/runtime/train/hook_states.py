"""Carries the `state` of users' hooks to and from checkpoints."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from lingo import errors
from lingo.runtime.train.hook import Hook, Onlooker, Training


def Around(hooks: Sequence[Hook]) -> tuple[Hook, Hook]:
  """Returns a hook to put before `hooks`, and one to put after them."""
  named: dict[str, Hook] = {}
  for hook in hooks:
    name = base = hook.params.name or type(hook).__name__
    while name in named:  # Several of one class go by their order.
      name = f'{base}+' if name == base else f'{name}+'
    named[name] = hook

  class Restore(Hook):
    def Begin(self, training: Training) -> None:
      saved = json.loads(json.dumps(training._position.notes.get('hooks', {})))
      for name in saved.keys() & named.keys():
        named[name].state = saved[name]

  class Keep(Onlooker):
    def AfterStep(self, training: Training) -> None:
      notes = training._position.notes
      kept = notes.get('hooks', {})
      if states := {
        k: _Copy(k, x.state) for k, x in named.items() if x.state or k in kept
      }:
        notes['hooks'] = kept | states

  return Restore(), Keep()


def _Copy(name: str, state: Any) -> Any:
  def Plain(x: Any) -> Any:
    if not hasattr(x, '__array__'):
      raise errors.ConfigError(
        f'The state of the hook {name} must be JSON data, but holds a {type(x).__name__}.'
      )
    return np.asarray(x).tolist()

  return json.loads(json.dumps(state, default=Plain))
