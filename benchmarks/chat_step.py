"""Times a step of SmolLM2-135M-Instruct in lingo and in transformers with PEFT.

python benchmarks/chat_step.py --peer=build/peers/transformers/bin/python --lora_rank=8

Both train in float32 on the same packed batches of Taskmaster-4, with AdamW and clipping.
Each is a process of its own, and they take a step in turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import measuring
import numpy as np

_MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct'
_DATA = measuring.DATA / 'taskmaster4'

Step = Callable[[int], float]


def Lingo(args: argparse.Namespace) -> Step:
  """Saves each batch for the peer."""
  from lingo import startup

  startup.TuneProcess()
  from lingo.config import overrides
  from lingo.runtime import run as run_lib
  from lingo.runtime.parallel import train_step

  changes = overrides.Collect([f'LORA_RANK={args.lora_rank}', *args.set])
  run = run_lib.Run(f'{args.folder}/run', 'lm.chat.FineTune', changes, _DATA)
  source = run.TrainInput(run.stages[0])
  source.Fit()
  batches = source.TrainBatches()
  step = train_step.TrainStep(run.Load(None, training=True).model)

  def Take(number: int) -> float:
    batch = next(batches).batch
    np.savez(f'{args.folder}/{number}.npz', **batch)
    return step(number, batch)['loss']

  return Take


def Transformers(args: argparse.Namespace) -> Step:
  """Position ids that start again keep packed conversations apart."""
  import peft
  import torch
  import transformers

  model = transformers.AutoModelForCausalLM.from_pretrained(_MODEL, dtype=torch.float32)
  if args.lora_rank:
    adapters = peft.LoraConfig(
      r=args.lora_rank, lora_alpha=16, target_modules=['q_proj', 'v_proj']
    )
    model = peft.get_peft_model(model, adapters)
  weights = [w for w in model.train().parameters() if w.requires_grad]
  optimizer = torch.optim.AdamW(weights, 1e-5, weight_decay=0.01, fused=True)

  def Take(number: int) -> float:
    saved = np.load(f'{args.folder}/{number}.npz')
    ids, positions = (torch.tensor(saved[k]).long() for k in ('ids', 'segment_pos'))
    counts = torch.tensor(saved['weights']).roll(1, 1) > 0
    labels = torch.where(counts, ids, -100)
    loss = model(ids, position_ids=positions, labels=labels, use_cache=False).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(weights, 1.0)
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()

  return Take


def Serve(args: argparse.Namespace) -> None:
  """Takes a step for each line. The first includes starting, loading and compiling."""
  take = None
  for line in sys.stdin:
    start, cpu = time.perf_counter(), time.process_time()
    take = take or (Lingo if args.side == 'lingo' else Transformers)(args)
    loss = take(int(line))
    peak = measuring.PeakBytes()
    times = time.perf_counter() - start, time.process_time() - cpu
    print(json.dumps([*times, loss, peak]), flush=True)


def Main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument('--peer', help='a Python that has transformers and peft')
  parser.add_argument('--lora_rank', type=int, default=0)
  parser.add_argument('--steps', type=int, default=8)
  parser.add_argument('--set', action='append', default=[], help="lingo's overrides")
  parser.add_argument('--side', help=argparse.SUPPRESS)
  parser.add_argument('--folder', help=argparse.SUPPRESS)
  args = parser.parse_args()
  if args.side:
    return Serve(args)
  pythons = {'lingo': sys.executable} | (
    {'transformers': args.peer} if args.peer else {}
  )
  results: dict[str, list[Any]] = {side: [] for side in pythons}
  with tempfile.TemporaryDirectory() as folder:
    workers: dict[str, Any] = {
      side: subprocess.Popen(
        [python, *sys.argv, f'--side={side}', f'--folder={folder}'],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {'HF_HUB_DISABLE_PROGRESS_BARS': '1'},
      )
      for side, python in pythons.items()
    }
    for number in range(args.steps + 2):
      for side, worker in workers.items():
        print(number, file=worker.stdin, flush=True)
        results[side].append(json.loads(worker.stdout.readline()))
    for worker in workers.values():
      worker.communicate()
  for side, rows in results.items():
    seconds, cpu, losses, peaks = zip(*rows, strict=True)
    print(
      f'{side:13} first step {seconds[0]:5.1f} s, first loss {losses[0]:.4f}, then '
      f'{statistics.median(seconds[2:]):.2f} s a step ({min(seconds[2:]):.2f} to '
      f'{max(seconds[2:]):.2f}) and {statistics.median(cpu[2:]):.2f} s of CPU time, '
      f'peak {peaks[-1] / 1e9:.2f} GB'
    )


if __name__ == '__main__':
  Main()
