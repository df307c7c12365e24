"""Scores the spans that a sequence of tags marks."""

from collections.abc import Sequence

from lingo.metrics.classification import F1Metric

_STARTS, _ENDS = 'BSU', 'ELSU'


def Spans(tags: Sequence[str]) -> set[tuple[int, int, str]]:
  """Returns the start, end and type of each span, by conlleval's rules."""
  found, start, kind = set(), None, ''
  for i, tag in enumerate([*tags, 'O']):
    mark, name = (tag[0], tag[2:]) if IsInSpan(tag) else ('O', '')
    if start is not None and (mark in f'O{_STARTS}' or name != kind):
      found.add((start, i, kind))
      start = None
    if start is None and mark != 'O':
      start, kind = i, name
    if start is not None and mark in _ENDS:
      found.add((start, i + 1, kind))
      start = None
  return found


def IsInSpan(tag: str) -> bool:
  return tag[:1] in tuple(f'I{_STARTS}{_ENDS}') and tag[1:2] in ('-', '')


class SpanF1Metric(F1Metric):
  """F1 over whole spans, for tags like `B-PER`, `I-PER` and `O` (IOB, BIOES or BILOU)."""

  def Update(self, ref_tags: Sequence[str], hyp_tags: Sequence[str]) -> None:
    wanted, found = Spans(ref_tags), Spans(hyp_tags)
    self.UpdateTruePositive(len(wanted & found))
    self.UpdateFalsePositive(len(found - wanted))
    self.UpdateFalseNegative(len(wanted - found))
