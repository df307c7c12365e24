"""Text in; a class, a vector, or the same text with its masks filled, out."""

import numpy as np

from lingo import config, errors, model
from lingo.data import tally
from lingo.model import inference
from lingo.tasks.bert import rows, tagged_input


class _TextFrontend(model.Frontend):
  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('tokenizer', None, "The model's tokenizer.")
    p.Define('context', 0, 'The most tokens that the model sees at once.')
    return p

  def __init__(self, params: config.InstantiableParams) -> None:
    super().__init__(params)
    self._tokenizer = params.tokenizer.Instantiate()

  def EmbedWindow(
    self, run: inference.RunSubgraph, lines: list[str]
  ) -> list[np.ndarray]:
    return self._Embedded(run, [*map(self._Framed, lines)])

  def _Framed(self, line: str) -> list[int]:
    ids, excerpt = self._tokenizer.Encode(line.strip()), inference.Excerpt(line)
    tally.Tokens(ids, self._tokenizer)
    return rows.Row(self._tokenizer, [ids], self.params.context, excerpt)


class Labeller(_TextFrontend, inference.ClassFrontend):
  """Answers a text with its class."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('takes_pairs', False, 'Whether a line is two texts with a tab between.')
    return p

  def _Feeds(self, lines: list[str]) -> dict[str, np.ndarray]:
    return rows.Padded(self._tokenizer, [self._Row(line) for line in lines])

  def _Row(self, line: str) -> list[int]:
    p = self.params
    if p.takes_pairs and line.count('\t') != 1:
      raise errors.DataError(f'Give two texts with one tab between them, not {line!r}.')
    texts = line.split('\t') if p.takes_pairs else [line]
    ids = [*map(self._tokenizer.Encode, texts)]
    row = rows.Row(self._tokenizer, ids, p.context, inference.Excerpt(line))
    tally.Tokens(row, self._tokenizer)
    return row

  def _Length(self, line: str) -> int:
    return min(len(self._tokenizer.Encode(line)), self.params.context)


class WordLabeller(_TextFrontend):
  """Answers words that spaces separate with their tags, separated likewise."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params()
    p.Define('class_names', [], 'The name of each label.')
    return p

  def PredictWindow(self, run: inference.RunSubgraph, lines: list[str]) -> list[str]:
    def Batch(batch: list[tuple[list[int], list[int]]]) -> list[np.ndarray]:
      given, starts = zip(*batch, strict=True)
      labels = run('default', **rows.Padded(self._tokenizer, given))['labels']
      return [row[at] for row, at in zip(labels, starts, strict=True)]

    p = self.params
    parts = [
      list(tagged_input.Rows(self._tokenizer, x.split(), p.context)) for x in lines
    ]
    flat = [row for own in parts for row in own]
    for ids, _ in flat:
      tally.Tokens(ids, self._tokenizer)
    found = iter(inference.InBatches(Batch, flat, lambda r: len(r[0]), self._MostRows))
    return [
      ' '.join(p.class_names[i] for _ in own for i in next(found)) for own in parts
    ]


class Embedder(_TextFrontend):
  """Answers a text with its vector, as a JSON list."""

  def PredictWindow(self, run: inference.RunSubgraph, lines: list[str]) -> list[str]:
    return [f'[{", ".join(map(str, x))}]' for x in self.EmbedWindow(run, lines)]

  def EmbedWindow(
    self, run: inference.RunSubgraph, lines: list[str]
  ) -> list[np.ndarray]:
    def Batch(given: list[list[int]]) -> np.ndarray:
      return run('default', **rows.Padded(self._tokenizer, given))['embedding']

    return inference.InBatches(Batch, [*map(self._Framed, lines)], len, self._MostRows)


class MaskFiller(_TextFrontend):
  """Puts the likeliest token in the place of each mask in a line."""

  @classmethod
  def Params(cls) -> config.InstantiableParams:
    p = super().Params().Set(batch_size=4)  # Each token has a logit for every id.
    p.Define('mask_token', '[MASK]', 'What stands for a token to predict.')
    return p

  def PredictWindow(self, run: inference.RunSubgraph, lines: list[str]) -> list[str]:
    def Batch(batch: list[tuple[list[int], list[int]]]) -> list[np.ndarray]:
      given, places = zip(*batch, strict=True)
      logits = run('default', **rows.Padded(self._tokenizer, given))['logits']
      return [row[at].argmax(-1) for row, at in zip(logits, places, strict=True)]

    encoded = [*map(self._Row, lines)]
    chosen = inference.InBatches(Batch, encoded, lambda r: len(r[0]), self._MostRows)
    results = []
    for line, ids in zip(lines, chosen, strict=True):
      text, *rest = line.split(self.params.mask_token)
      for best, after in zip(ids, rest, strict=True):
        piece = self._tokenizer.Decode([best])
        text = (text.rstrip(' ') if piece[:1] == ' ' else text) + piece + after
      results.append(text)
    return results

  def _Row(self, line: str) -> tuple[list[int], list[int]]:
    """Returns the ids, and the positions of the masks."""
    p, tokenizer = self.params, self._tokenizer
    *before, last = line.split(p.mask_token)
    # In some vocabularies, the space before a mask is part of the token that it hides.
    first, *rest = *(text.rstrip(' ') for text in before), last
    row, places = [tokenizer.sos_id, *tokenizer.Encode(first)], []
    for text in rest:
      places.append(len(row))
      row += [rows.MaskId(tokenizer, p.mask_token), *tokenizer.Encode(text)]
    if len(row) >= p.context:
      raise errors.DataError(
        f'A line of {len(row) + 1} tokens is longer than the {p.context} that the model '
        f'takes: {inference.Excerpt(line)}'
      )
    tally.Tokens([i for n, i in enumerate(row) if n not in places], tokenizer)
    return [*row, tokenizer.eos_id], places
