"""Tar shards, in which neighbours whose names agree up to the first dot are a record."""

import itertools
import json
import posixpath
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lingo import errors
from lingo.data import columns, formats
from lingo.text import lines

# A member is also the column that other formats have for such content.
_COLUMNS = {
  'text': ('txt', 'text', 'transcript'),
  'label': ('cls', 'label'),
  'image': ('jpg', 'jpeg', 'png', 'webp', 'bmp', 'gif', 'tif', 'tiff', 'ppm', 'pgm'),
  'audio': ('wav', 'flac', 'mp3', 'ogg', 'opus'),
}
_KINDS = {ending: column for column, endings in _COLUMNS.items() for ending in endings}
_ADVICE = " A record's files must be neighbours, as `tar --sort=name` puts them."


class _Member(tarfile.TarInfo):
  @classmethod
  def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
    """`tarfile` would take a missing or damaged header for the end."""
    try:
      return super().fromtarfile(archive)
    except tarfile.HeaderError as e:
      if type(e).__name__ == 'EOFHeaderError':
        raise
      raise tarfile.ReadError(e) from e


def Read(paths: Sequence[str], options: formats.ReadOptions) -> formats.Numbered:
  path = paths[0]
  samples = itertools.groupby(_Members(path), lambda member: member[0])
  numbered = ((n, _Record(path, *sample)) for n, sample in enumerate(samples, 1))
  return columns.Chosen(path, numbered, 'webdataset', options.columns, _ADVICE)


def _Members(path: str) -> Iterator[tuple[str, str, bytes]]:
  """Yields each file's name before and after its first dot, and its content."""
  with lines.OpenBytes(path) as file:
    try:
      with tarfile.open(fileobj=file, mode='r|', tarinfo=_Member) as archive:
        for member in archive:
          folder, name = posixpath.split(posixpath.normpath(member.name))
          stem, _, field = name.partition('.')
          if stem and field and (member.isfile() or member.islnk() or member.issym()):
            if member.size > lines.MAX_RECORD_SIZE or not member.isfile():
              raise errors.DataError(
                f'{path}: {member.name} is a link, or is larger than the limit of '
                f'{lines.MAX_RECORD_SIZE:,} bytes.'
              )
            content = archive.extractfile(member).read()  # type: ignore[union-attr]
            yield posixpath.join(folder, stem), field.lower(), content
    except tarfile.TarError as e:
      raise errors.DataError(
        f'{path} is cut short, damaged, or not a tar file ({e}). Copy the file again.'
      ) from e
    while file.read(1 << 20):  # Reaches the checksum of any compression.
      pass


def _Record(
  path: str, key: str, members: Iterable[tuple[str, str, bytes]]
) -> dict[str, Any]:
  record: dict[str, Any] = {}
  derived: dict[str, Any] = {}
  for _, field, content in members:
    ending, value = field.rpartition('.')[2], content
    try:
      record[field] = value = _Decoded(f'{key}.{field}', ending, content)
    except (ValueError, RecursionError) as e:
      raise errors.DataError(f'{path}: {key}.{field} cannot be read ({e}).') from e
    if field == 'json' and isinstance(value, dict):
      derived |= value
    elif field in _KINDS:
      record.setdefault(_KINDS[field], value)
  return {'__key__': key} | derived | record


def _Decoded(name: str, ending: str, content: bytes) -> Any:
  match _KINDS.get(ending, ending):
    case 'text':
      return content.decode('utf-8-sig')
    case 'label':
      label = content.decode('utf-8-sig').strip()
      return int(label) if label.removeprefix('-').isdecimal() else label
    case 'json':
      return json.loads(content)
    case 'image' | 'audio':
      return {'bytes': content, 'path': name}
  return content
