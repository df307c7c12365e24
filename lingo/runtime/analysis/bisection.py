"""Finds the first step at which two runs differ, and why."""

import contextlib
import dataclasses
import logging
import multiprocessing
import re
from collections.abc import Iterator, Sequence
from concurrent import futures
from typing import Any

from lingo import errors, machine, startup
from lingo.config import stored
from lingo.runtime.analysis import bits, rerun, side
from lingo.runtime.analysis.lineage import Lineage, Span
from lingo.runtime.storage import changes, own_code

_SHAPES_BATCHES = re.compile(
  r'input\b|task\.(random_seed|only|task_schedule|train\.(without|stages))'
)

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Verdict:
  """Attributes:

  step: The first that differs; 0 for the initial weights, and None if none does.
  same_until: The last known to be the same. If it is not the one before `step`, the runs
    could not be replayed as they were, and they part somewhere in between.
  causes: Of 'data', 'config', 'code' and 'rounding', those that remain possible.
  differences: For each of the four, what differs between the runs at that step.
  records: Each run's first record of data that differs.
  layer: The first whose output, gradient or weight differs.
  """

  step: int | None
  same_until: int | None
  causes: list[str] = dataclasses.field(default_factory=list)
  differences: dict[str, list[str]] = dataclasses.field(default_factory=dict)
  records: list[dict[str, Any] | None] = dataclasses.field(default_factory=list)
  layer: str | None = None
  difference: bits.Difference | None = None
  caveats: list[str] = dataclasses.field(default_factory=list)


def Bisect(logdirs: Sequence[str], datadirs: Sequence[str | None]) -> Verdict:
  a, b = runs = list(map(Lineage, logdirs))
  end = min(a.last_step, b.last_step)
  recorded = {
    step: not rerun.DifferingMetrics(a.records[step], b.records[step])
    for step in sorted(a.records.keys() & b.records.keys())
  }
  differs = next((step for step, is_same in recorded.items() if not is_same), None)
  start, difference = None, None
  for step in sorted(a.homes.keys() & b.homes.keys()):
    if difference := next(
      bits.Differences(*(x.Open(step).tensors for x in runs)), None
    ):
      differs = step if differs is None else min(step, differs)
      break
    if differs is None or step < differs:
      start = step
  if differs is None and start == end:
    return Verdict(None, end)
  stop = end if differs is None else differs
  known = [start, *(k for k, is_same in recorded.items() if is_same and k < stop)]
  same_until = max((step for step in known if step is not None), default=None)
  _log.info(
    f'Replaying both runs side by side, from step {start or 0} to {stop} at most.'
  )
  with _Pair.Started(logdirs, datadirs) as pair:
    marks = pair.Both('Race', start, stop)
    facts = pair.Both('Facts', step := marks[0].step)
    is_true = not any(x['has_other_data'] for x in facts)
    if is_true and not marks[0].Agrees(marks[1]):
      verdict = _Differing(runs, facts, step, step - 1 if step else None)
      verdict.causes = _Causes(pair, runs, verdict, marks, facts)
      _FindTensor(pair, verdict, facts[0]['config'])
    elif differs is None and is_true and not any(x['departure'] for x in facts):
      return Verdict(None, end, caveats=_Caveats(runs, facts))
    else:  # Only the runs' own files can be trusted.
      facts = pair.Both('Facts', stop)
      verdict = _Differing(runs, facts, differs, same_until)
      verdict.difference = difference
      if differs is not None:
        verdict.causes = _CausesOfRecords(runs, verdict, marks, facts)
    if 'data' in verdict.causes and not any(x['has_other_data'] for x in facts):
      at = verdict.step or 0
      same = set.intersection(*(set(_Data(x.SpanOf(at)).values()) for x in runs))
      if not any(x['is_recalled'] for x in facts):
        verdict.records = pair.Both('FirstOtherRecord', at, same)
      elif at == marks[0].step:
        verdict.records = pair.Both('FirstOtherExample')
  return verdict


def _Differing(
  runs: list[Lineage], facts: list[Any], step: int | None, same_until: int | None
) -> Verdict:
  verdict = Verdict(step, same_until, caveats=_Caveats(runs, facts))
  if step is None:
    return verdict
  a, b = spans = [x.SpanOf(step) for x in runs]
  harmless, serious = changes.ConfigChanges(facts[0]['config'], facts[1]['config'], [])
  data = []
  if list(_Data(a).values()) != list(_Data(b).values()):
    data = list(changes.Differences(_Data(a), _Data(b)))
  names = [*machine.Arithmetic(), 'xla', 'lingo', 'tensorflow', 'devices']
  setups = [x.info.plan | x.info.versions | {'devices': x.info.devices} for x in spans]
  shared = [
    k for k in names if all(x.get(k, '') != '' or k != 'devices' for x in setups)
  ]
  machines = changes.Differences(*({k: repr(x.get(k)) for k in shared} for x in setups))
  verdict.differences = {
    'data': data
    + [f'assets/{k}' for k in changes.Differences(a.info.assets, b.info.assets)],
    'config': [line.strip() for line in serious],
    'code': _CodeDiff(spans),
    'rounding': [line.strip() for line in rerun.HowItRuns(harmless)]
    + [f'{name}: {change}' for name, change in machines.items()],
  }
  return verdict


def _Caveats(runs: list[Lineage], facts: list[Any]) -> list[str]:
  pairs = zip(runs, facts, strict=True)
  found = [f'{run.directory.name}: {text}' for run, x in pairs for text in x['caveats']]
  for text in found:
    _log.warning(text)
  return found


def _Data(span: Span) -> dict[str, str]:
  listed = (x for name, x in span.info.data.items() if name.startswith('train'))
  return {file: digest for digests in listed for file, digest in digests.items()}


def _CodeDiff(spans: Sequence[Span]) -> list[str]:
  a, b = (own_code.Code.Saved(x.description) for x in spans)
  return a.Diff(b, ('a', 'b'), lone=True).splitlines() if a and b else []


def _Possible(verdict: Verdict) -> list[str]:
  """A vocabulary that differs with the same files is the work of the config or the code."""
  found = dict(verdict.differences)
  if found['config'] or found['code']:
    found['data'] = [x for x in found['data'] if not x.startswith('assets/')]
  return [name for name, lines in found.items() if lines]


def _Causes(
  pair: '_Pair',
  runs: list[Lineage],
  verdict: Verdict,
  marks: list[Any],
  facts: list[Any],
) -> list[str]:
  """Rules out what it can, by giving the second run the first one's code and plan."""
  causes, (a, b), lines = _Possible(verdict), marks, verdict.differences

  def Drop(*names: str) -> None:
    causes[:] = [name for name in causes if name not in names]

  if not a.step:
    Drop(
      'rounding', *['data'] * all(not x.startswith('assets/') for x in lines['data'])
    )
  elif a.batch == b.batch:
    Drop('data')
  else:
    Drop(
      'rounding', *['config'] * (not any(map(_SHAPES_BATCHES.match, lines['config'])))
    )
  if not any(x.startswith('task.') for x in lines['rounding']):
    Drop('rounding')  # Both have just run on this machine.
  codes = [own_code.Code.Saved(x.SpanOf(a.step).description) for x in runs]
  can_swap = not codes[1] or (
    codes[0] and codes[1].paths.keys() <= codes[0].paths.keys()
  )
  if len(causes) > 1 and 'code' in causes and can_swap:
    _log.info("Trying the second run under the first one's code.")
    if (mixed := pair.Try({}, a.step)) and mixed.Agrees(a):
      return ['code']
    if mixed and mixed.Agrees(b):
      Drop('code')
  if len(causes) > 1 and 'rounding' in causes and 'code' not in causes:
    _log.info("Trying the second run under the first one's plan.")
    if mixed := pair.Try(_Plan(facts[0]['config']), a.step):
      return ['rounding'] if mixed.Agrees(a) else [x for x in causes if x != 'rounding']
  return causes


def _Plan(config: Any) -> dict[str, Any]:
  fields = config['params']['task']['params']['train']['params']['plan']['params']
  return {f'task.train.plan.{name}': stored.FromJson(x) for name, x in fields.items()}


def _CausesOfRecords(
  runs: list[Lineage], verdict: Verdict, marks: list[Any], facts: list[Any]
) -> list[str]:
  """What gives the same steps here cannot be why the runs differ."""
  causes = _Possible(verdict)
  if not marks[0].Agrees(marks[1]):
    return causes
  has_other_data = any(x['has_other_data'] for x in facts)
  return [x for x in causes if x == 'rounding' or (x == 'data' and has_other_data)]


def _FindTensor(pair: '_Pair', verdict: Verdict, config: Any) -> None:
  plan = _Plan(config)
  parts = plan['task.train.plan.microbatches'] * plan['task.train.plan.lanes']
  a, b = pair.Both('Digests', parts)
  names = [k for k in a if k in b and a[k] != b[k]] + [
    k for k in a | b if (k in a) != (k in b)
  ]
  verdict.layer = next((x for k in names if (x := (b | a)[k][0]) is not None), None)
  if names:
    verdict.difference = bits.Compare(names[0], *pair.Both('Tensor', names[0]))


class _Pair:
  """Two processes, since the runs may have two versions of one module."""

  def __init__(self, pools: list[Any], other: tuple[str, str | None]) -> None:
    self._pools, self._other = pools, other

  @classmethod
  @contextlib.contextmanager
  def Started(
    cls, logdirs: Sequence[str], datadirs: Sequence[str | None]
  ) -> Iterator['_Pair']:
    spawn = multiprocessing.get_context('spawn')
    with contextlib.ExitStack() as stack:
      pools = [
        stack.enter_context(futures.ProcessPoolExecutor(1, spawn, startup.TuneProcess))
        for _ in logdirs
      ]
      ends = spawn.Pipe()
      with ends[0], ends[1]:
        each = zip(pools, logdirs, datadirs, ends, (False, True), strict=True)
        _Results([pool.submit(side.Call, '', *args) for pool, *args in each])
      yield cls(pools, (logdirs[1], datadirs[1]))

  def Both(self, *args: Any) -> list[Any]:
    return _Results([pool.submit(side.Call, *args) for pool in self._pools])

  def Try(self, *args: Any) -> side.Mark | None:
    return _Results([self._pools[0].submit(side.Call, 'Try', *self._other, *args)])[0]


def _Results(pending: list[futures.Future[Any]]) -> list[Any]:
  for error in (x.exception() for x in pending):
    if isinstance(error, futures.BrokenExecutor):
      raise errors.RunError(
        'A replay was killed. The two need twice the memory of one run.'
      )
    if error and not isinstance(error, EOFError | ConnectionError):  # The other side's.
      raise error
  return [x.result() for x in pending]
