"""The lists of utterances of LJ Speech and LibriSpeech, as rows of `path` and `transcript`."""

from collections.abc import Callable, Sequence

from lingo.data import columns, formats, tally
from lingo.text import lines

_Parse = Callable[[str], tuple[str, str]]


def _LjSpeech(line: str) -> tuple[str, str]:
  """Its last column spells out numbers. A quote is text, unless the ID has one too."""
  cells = [cell.strip() for cell in line.split('|')]
  if cells[0].startswith('"'):
    cells = [x.removeprefix('"').removesuffix('"').replace('""', '"') for x in cells]
  name, *texts = cells[:3] + [x for x in cells[3:] if x]
  if len(texts) not in (1, 2):
    raise ValueError('expected ID|text|normalised text.')
  return f'wavs/{name.removesuffix(".wav")}.wav', texts[-1] or texts[0]


def _LibriSpeech(line: str) -> tuple[str, str]:
  name, *words = line.split()
  return f'{name}.flac', ' '.join(words)


def _Format(name: str, parse: _Parse) -> formats.Format:
  def Rows(path: str, encoding: str) -> formats.Numbered:
    for number, line in enumerate(lines.ReadLines(path, encoding), 1):
      try:
        if line.replace('|', '').strip():
          yield number, dict(zip(('path', 'transcript'), parse(line), strict=True))
      except ValueError as e:
        tally.Fault(f'{path}:{number}: {e}')

  def Read(paths: Sequence[str], options: formats.ReadOptions) -> formats.Numbered:
    return columns.Chosen(
      paths[0], Rows(paths[0], options.encoding), name, options.columns
    )

  return formats.Format(Read, has_columns=True)


FORMATS = {
  'ljspeech': _Format('ljspeech', _LjSpeech),
  'librispeech': _Format('librispeech', _LibriSpeech),
}
