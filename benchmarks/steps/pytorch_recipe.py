"""Trains nanoGPT's CPU recipe in PyTorch, and prints its time and validation loss."""

import json
import math
import pathlib
import sys
import time

import torch
from torch import nn

from steps import protocol, pytorch_step

_CASE = protocol.CASES['S']
_STEPS, _WARMUP_STEPS = 2000, 100


def _Rate(step: int) -> float:
  if step < _WARMUP_STEPS:
    return (step + 1) / (_WARMUP_STEPS + 1)
  done = (step - _WARMUP_STEPS) / (_STEPS - _WARMUP_STEPS)
  return 0.55 + 0.45 * math.cos(math.pi * done)


def Train(model: nn.Module, ids: torch.Tensor) -> float:
  """Returns the seconds that the steps took."""
  matrices, vectors = ([p for p in model.parameters() if p.ndim == n] for n in (2, 1))
  groups = [{'params': matrices}, {'params': vectors, 'weight_decay': 0.0}]
  optimizer = torch.optim.AdamW(groups, 1e-3, (0.9, 0.99), weight_decay=0.1, fused=True)
  schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, _Rate)
  windows = ids.unfold(0, _CASE.length + 1, 1)
  start = time.monotonic()
  for _ in range(_STEPS):
    rows = windows[torch.randint(len(windows), [_CASE.batch])]
    optimizer.zero_grad()
    model(rows[:, :-1], rows[:, 1:]).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
    optimizer.step()
    schedule.step()
  return time.monotonic() - start


@torch.no_grad()
def Loss(model: nn.Module, ids: torch.Tensor) -> float:
  batches = ids.unfold(0, _CASE.length + 1, _CASE.length).split(_CASE.batch)
  losses = [model(x[:, :-1], x[:, 1:]) for x in batches if len(x) == _CASE.batch]
  return torch.stack(losses).mean().item()


def Main(file: str, variant: str) -> None:
  protocol.TuneAllocator()
  torch.set_flush_denormal(True)
  torch.manual_seed(0)
  text = torch.tensor(list(pathlib.Path(file).read_bytes()))
  train, dev = text.unique(return_inverse=True)[1].tensor_split([int(0.9 * len(text))])
  model = pytorch_step.Gpt(_CASE)
  for name, layer in model.named_modules():
    if isinstance(layer, nn.Linear):
      is_last = name.endswith(('post', 'branch.3'))  # These write to the residual path.
      nn.init.normal_(
        layer.weight, std=0.02 / (2 * _CASE.layers if is_last else 1) ** 0.5
      )
  seconds = Train(torch.compile(model) if variant == 'compiled' else model, train)
  print(
    json.dumps({'seconds': round(seconds, 2), 'dev loss': round(Loss(model, dev), 4)})
  )


if __name__ == '__main__':
  Main(*sys.argv[1:])
