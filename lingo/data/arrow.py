"""Parquet and Arrow files, through pyarrow."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lingo import errors
from lingo.data import columns, formats
from lingo.text import lines

_BYTES_AT_ONCE = 4 << 20
_ROWS_AT_ONCE = 256


@contextlib.contextmanager
def _Opened(path: str, file_type: str) -> Iterator[Any]:
  pyarrow = errors.ImportExtra('pyarrow', 'arrow')
  with lines.OpenBytes(path) as file:
    try:
      if file_type == 'parquet':
        parquet = errors.ImportExtra('pyarrow.parquet', 'arrow')
        yield parquet.ParquetFile(
          file,
          buffer_size=_BYTES_AT_ONCE,
          pre_buffer=False,
          page_checksum_verification=True,
        )
      elif file.peek(6).startswith(b'ARROW1'):
        yield pyarrow.ipc.open_file(file)
      else:  # What `datasets` writes.
        yield pyarrow.ipc.open_stream(file)
    except (pyarrow.ArrowException, OSError, UnicodeError) as e:
      cause = str(e).strip().partition('\n')[0].rstrip('.')
      raise errors.DataError(
        f'{path} is cut short, damaged, or not {file_type.title()} ({cause}). Copy the '
        'file again.'
      ) from e


def _Needed(schema: Any, wanted: Sequence[str]) -> list[str]:
  """The top-level columns of those wanted; or all, so that an error can offer them."""
  names = schema.names
  found = [
    columns.Key(column, names) or columns.Key(column.partition('.')[0], names) or ''
    for column in wanted
  ]
  return list(dict.fromkeys(found)) if found and all(found) else names


def ReadParquet(paths: Sequence[str], options: formats.ReadOptions) -> formats.Numbered:
  with _Opened(paths[0], 'parquet') as file:
    start, stop, first = options.piece or (0, file.num_row_groups, 1)
    names = _Needed(file.schema_arrow, options.columns)

    def Batches() -> Iterator[Any]:
      for i in range(start, stop):
        group = file.metadata.row_group(i)
        rows = 1 + _BYTES_AT_ONCE * group.num_rows // (group.total_byte_size + 1)
        yield from file.iter_batches(rows, [i], names, use_threads=False)

    numbered = enumerate(_Rows(Batches()), first)
    yield from columns.Chosen(paths[0], numbered, 'parquet', options.columns)


def SplitParquet(path: str, options: formats.ReadOptions) -> list[lines.Piece]:
  """Each piece is a range of row groups."""
  pieces, start, first, rows, size = [], 0, 1, 0, 0
  with _Opened(path, 'parquet') as file:
    for i in range(file.num_row_groups):
      group = file.metadata.row_group(i)
      rows, size = rows + group.num_rows, size + group.total_byte_size
      if size >= lines.PIECE_BYTES or i + 1 == file.num_row_groups:
        pieces.append(lines.Piece(start, i + 1, first))
        start, first, size = i + 1, rows + 1, 0
  return pieces


def ReadArrow(paths: Sequence[str], options: formats.ReadOptions) -> formats.Numbered:
  with _Opened(paths[0], 'arrow') as file:
    names, batches = _Needed(file.schema, options.columns), file
    if hasattr(file, 'get_batch'):
      batches = map(file.get_batch, range(file.num_record_batches))
    numbered = enumerate(_Rows(batch.select(names) for batch in batches), 1)
    yield from columns.Chosen(paths[0], numbered, 'arrow', options.columns)


def _Rows(batches: Iterable[Any]) -> Iterator[dict[str, Any]]:
  for batch in batches:
    batch.validate(full=True)
    nested = [field.name for field in batch.schema if 'struct<' in str(field.type)]
    for start in range(0, len(batch), _ROWS_AT_ONCE):
      for row in batch.slice(start, _ROWS_AT_ONCE).to_pylist(maps_as_pydicts='lossy'):
        for name in nested:
          row[name] = _WithoutNulls(row[name])
        yield row


def _WithoutNulls(value: Any, is_item: bool = False) -> Any:
  """Arrow gives every struct of a list all the keys that any has, as JSON does not."""
  if isinstance(value, list):
    return [_WithoutNulls(item, True) for item in value]
  if isinstance(value, dict):
    kept = (k for k, x in value.items() if x is not None or not is_item)
    return {k: _WithoutNulls(value[k], is_item) for k in kept}
  return value


def ClassNames(path: str, file_type: str, column: str) -> list[str]:
  """Returns the names that `datasets` has recorded for a column of numbers, if any."""
  with _Opened(path, file_type) as file:
    metadata = getattr(file, 'schema_arrow', file.schema).metadata or {}
  with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
    features = json.loads(metadata[b'huggingface'])['info']['features']
    feature = features[columns.Key(column, features)]
    return list(map(str, feature.get('feature', feature)['names']))
  return []
