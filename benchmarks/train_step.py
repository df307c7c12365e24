"""Times one training step of the same models in lingo and its peers, in turns.

Each framework runs in its own process and environment (`make bench` makes them), with the
same layers, shapes, optimizer and float32 precision, on a fixed batch.
"""

import argparse
import json
import os
import pathlib
import statistics
import subprocess
import sys

from steps import protocol

_HERE = pathlib.Path(__file__).resolve().parent
# Each peer's variants, as arguments of its worker. The fastest one counts.
_VARIANTS = {
  'lingo': [[]],
  'bf16': [['--precision=bf16-o1']],
  'lingvo': [['plain'], ['onednn']],
  'pytorch': [['eager'], ['untuned'], ['compiled']],
  'keras': [['onednn'], ['xla']],
  'product': [['onednn'], ['xla']],
}
_PEERS = ['lingvo', 'pytorch', 'keras']
_WORKERS = {'bf16': 'lingo'}


def _Start(
  python: object, peer: str, case: str, variant: list[str]
) -> subprocess.Popen:
  env = os.environ | {'TF_CPP_MIN_LOG_LEVEL': '3'}
  if 'onednn' in variant:
    env['TF_ENABLE_ONEDNN_OPTS'] = '1'
  return subprocess.Popen(
    [str(python), '-m', f'steps.{_WORKERS.get(peer, peer)}_step', case, *variant],
    cwd=_HERE,
    env=env,
    stdin=subprocess.PIPE,
    stdout=subprocess.PIPE,
    text=True,
  )


def _Answer(worker: subprocess.Popen) -> float:
  for line in worker.stdout:
    if line.startswith(protocol.MARK):
      return float(line.removeprefix(protocol.MARK))
  raise SystemExit(f'{worker.args} failed.')


def Measure(
  case: str, pythons: dict, turns: int, seconds: float
) -> dict[str, list[float]]:
  """Returns, for each framework's fastest variant, its median milliseconds in each turn."""
  workers = {
    (peer, *variant): _Start(python, peer, case, variant)
    for peer, python in pythons.items()
    for variant in _VARIANTS[peer]
  }
  sizes = {name: size for name, w in workers.items() if (size := _Answer(w))}
  if max(sizes.values()) > 1.01 * min(sizes.values()):
    raise SystemExit(f'The models of {case} differ in their parameters: {sizes}')
  times = {name: [] for name in workers}
  for _ in range(turns):
    for name, worker in workers.items():
      print(seconds, file=worker.stdin, flush=True)
      times[name].append(_Answer(worker))
  for worker in workers.values():
    worker.communicate()
  fastest_last = sorted(times, key=lambda name: -statistics.median(times[name]))
  return {name[0]: times[name] for name in fastest_last}


def Main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument(
    '--cases', nargs='+', choices=protocol.CASES, default=list(protocol.CASES)
  )
  parser.add_argument('--peers', nargs='*', choices=_PEERS, default=_PEERS)
  parser.add_argument(
    '--environments', type=pathlib.Path, default=_HERE.parent / 'build/peers'
  )
  parser.add_argument('--bf16', action='store_true', help='adds lingo at bf16-o1')
  parser.add_argument('--turns', type=int, default=5)
  parser.add_argument('--seconds', type=float, default=1.5, help='the length of a turn')
  parser.add_argument('--json', action='store_true')
  args = parser.parse_args()
  pythons = dict.fromkeys(['lingo', 'bf16'] if args.bf16 else ['lingo'], sys.executable)
  for peer in args.peers:  # Keras comes with TensorFlow.
    own = args.environments.resolve() / peer / 'bin/python'
    pythons[peer] = sys.executable if peer == 'keras' else own
    if not os.path.exists(pythons[peer]):
      raise SystemExit(
        f'There is no {own}. Run `make bench`, or leave it out of --peers.'
      )
  medians = {}
  for case in args.cases:
    yardstick = {'product': sys.executable} if case == 'M' else {}
    times = Measure(case, pythons | yardstick, args.turns, args.seconds)
    medians[case] = {peer: round(statistics.median(times[peer]), 1) for peer in pythons}
    cells = (
      f'{p} {medians[case][p]} ms ({min(times[p]):.1f}-{max(times[p]):.1f})'
      for p in pythons
    )
    line = f'{case}: {", ".join(cells)}'
    if yardstick:
      rate = protocol.CASES[case].Flops() / medians[case]['lingo'] / 1e6
      peak = 2 * protocol.PRODUCT_SIZE**3 / statistics.median(times['product']) / 1e6
      line += f'; {rate:.0f} GFLOP/s, {rate / peak:.0%} of a large product'
    print(
      line,
      file=sys.stderr if args.json else sys.stdout,
      flush=True,
    )
  if args.json:
    print(json.dumps(medians))


if __name__ == '__main__':
  Main()
