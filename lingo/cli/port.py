"""Rewrites code for Lingvo to use lingo, and lists what lingo lacks."""

import argparse
import os
import pathlib
import shutil

from lingo import errors, fs


def AddArguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument('source', metavar='SRC', help='a Python file, or a folder')
  parser.add_argument(
    '--out', metavar='DIR', required=True, help='a new or empty folder'
  )


def Run(args: argparse.Namespace) -> int:
  from lingo.compat import _porting

  given, out = pathlib.Path(args.source), fs.LocalPath(args.out, '--out')
  source = pathlib.Path(os.path.abspath(given))
  folder = source if source.is_dir() else source.parent
  files = [
    path
    for path in (sorted(source.rglob('*')) if source.is_dir() else [source])
    if path.is_file()
    and not any(
      x.startswith(('.', '__pycache__')) for x in path.relative_to(folder).parts
    )
  ]
  if not any(path.suffix == '.py' for path in files):
    raise errors.ConfigError(f'{given} is neither a Python file nor a folder with one.')
  if fs.IsOccupied(out):
    raise errors.ConfigError(
      f'{args.out} exists and is not empty. Choose another --out.'
    )
  package = out.resolve().name
  tree = _porting.Tree(folder, package) if source.is_dir() else None
  ported = {x: _porting.File(x.read_bytes(), tree) for x in files if x.suffix == '.py'}
  is_package = any(file.imports_own for file in ported.values())
  if is_package and not package.isidentifier():
    raise errors.ConfigError(
      f'The files import each other, so the name of --out must be one for a package, '
      f'which {package!r} is not.'
    )
  with fs.Publishing(out) as draft:
    for path in files:
      target = draft / path.relative_to(folder)
      target.parent.mkdir(parents=True, exist_ok=True)
      if path not in ported:
        shutil.copyfile(path, target)
        continue
      target.write_bytes(ported[path].content)
      for parent in target.relative_to(draft).parents if is_package else ():
        (draft / parent / '__init__.py').touch()
  lacks = [
    f'{given / path.relative_to(source)}:{line}: {message}'
    for path, file in ported.items()
    for line, message in sorted(file.lacks)
  ]
  print(
    *lacks,
    f'Ported to {args.out}. Files: {len(ported)}. To mend: {len(lacks)}.',
    sep='\n',
  )
  return 1 if lacks else 0
