"""Pairs audio, in folders or tarballs, with its transcripts. Nothing is unpacked to disk."""

import collections
import logging
import os
import pathlib
import posixpath
import re
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

import numpy as np

from lingo import errors, stores
from lingo.data import tally
from lingo.tasks.asr import audio

_Value = TypeVar('_Value')
_TARBALLS = ('.tar', '.tar.gz', '.tgz', '.tar.bz2', '.tar.xz')
_LARGEST_FILE = 1 << 30
_MOST_NAMED = 20

# A file's name, and a function that reads it. Call that before taking the next file.
Member = tuple[str, Callable[[], bytes]]

_log = logging.getLogger(__name__)


def Tarballs(folder: str) -> list[str]:
  names = stores.Children(folder or '.')
  return [os.path.join(folder, n) for n in names if n.lower().endswith(_TARBALLS)]


def Members(source: str) -> Iterator[Member]:
  """Yields the files of a folder, by name, or of a tarball, as they come."""
  if os.path.isdir(source):
    walk = os.walk(source, onerror=tally.Unreadable)
    for path in sorted(pathlib.Path(top, n) for top, _, names in walk for n in names):
      if os.path.isfile(path):
        yield path.relative_to(source).as_posix(), path.read_bytes
    return
  try:
    with stores.Local(source) as local, tarfile.open(local, 'r:*') as archive:
      for member in archive:
        if member.isfile():
          fits = member.size <= _LARGEST_FILE
          content = archive.extractfile(member).read() if fits else b''  # type: ignore[union-attr]
          yield posixpath.normpath(member.name), content.__bytes__
      while archive.fileobj and archive.fileobj.read(
        1 << 20
      ):  # Reaches gzip's checksum.
        pass
  except (OSError, EOFError, tarfile.TarError, zlib.error) as e:
    cause = getattr(e, 'strerror', None) or str(e).split(':\n')[0]
    raise errors.DataError(
      f'{source} is not a folder or a whole tarball: {cause}.'
    ) from None


def UtteranceId(name: str) -> str:
  base = posixpath.basename(name.replace('\\', '/'))
  return posixpath.splitext(base)[0] if audio.IsAudio(base) else base


class Index(Generic[_Value]):
  """Finds what was listed for a file, by its path, an end of its path, or its bare id."""

  def __init__(self, entries: Iterable[tuple[str, _Value]]) -> None:
    self._by_id: dict[str, list[tuple[str, _Value]]] = collections.defaultdict(list)
    for path, value in entries:
      folder = posixpath.dirname(posixpath.normpath(path.strip().replace('\\', '/')))
      self._by_id[UtteranceId(path.strip())].append((folder, value))

  def Find(self, name: str) -> list[_Value]:
    """Returns the entries for `name` itself, or else those whose folders agree with it."""
    here, entries = posixpath.dirname(name), self._by_id.get(UtteranceId(name), [])

    def Ends(whole: str, end: str) -> bool:
      return not end or f'/{whole}'.endswith(f'/{end}')

    exact = [value for folder, value in entries if folder == here]
    return exact or [
      v for folder, v in entries if Ends(here, folder) or Ends(folder, here)
    ]


def LibriSpeechTranscripts(source: str) -> Iterator[tuple[str, str]]:
  """Yields the id and text on each line of the `*.trans.txt` files."""
  for name, read in Members(source):
    if name.endswith('.trans.txt') and not posixpath.basename(name).startswith('._'):
      try:
        content = read()
      except OSError as e:
        tally.Unreadable(e)
        continue
      is_utf16 = content[:2] in (b'\xff\xfe', b'\xfe\xff')
      text = content.decode('utf-16' if is_utf16 else 'utf-8-sig', 'replace')
      if '\0' in text or '\ufffd' in text:
        tally.Fault(f'{name} in {source} is not UTF-8 text.')
        continue
      lines = re.split('[\r\n]', text)
      for words in filter(None, map(str.split, lines)):
        yield words[0], ' '.join(words[1:])


class Skips:
  """Counts the files that are left out, and names the first few."""

  def __init__(self, legacy: bool = False) -> None:
    self.count, self._legacy = 0, legacy

  def Add(self, name: str, reason: str) -> None:
    """`reason` may end in a detail, in brackets."""
    self.count += 1
    tally.Skip(reason.partition(' (')[0], name)
    if self.count <= _MOST_NAMED:
      _log.warning(f'Skipped {name}: {reason}.')

  def Decode(self, member: Member, sample_rate: int) -> np.ndarray | None:
    """Returns a file's samples, or skips it."""
    name, read = member
    try:
      with tally.Collecting() as counted:
        samples = audio.DecodeAudio(read(), sample_rate, self._legacy)
    except OSError as e:
      self.Add(name, str(e.strerror)) if self._legacy else tally.Unreadable(e)
    except ValueError as e:
      self.Add(name, str(e))
    else:
      for _, reason in counted.losses:
        tally.Cut(reason, name)
      return samples
    return None
