"""Stores a run and an export of each family, with what the unbroken run went on to give.

With a release installed:
  TF_ENABLE_ONEDNN_OPTS=1 PYTHONPATH=tests python tests/promises/record.py RELEASE
"""

import json
import pathlib
import shutil
import sys
import tarfile
import tempfile

import families
import lingo


def Record(family, top):
  data, live = top / 'data', top / 'live'
  data.mkdir()
  lines = family.write(data)
  session = lingo.Session(
    family.model, live, datadir=data, overrides=family.Overrides(data)
  )
  session.Train(3)
  shutil.copytree(live, top / 'run', ignore=shutil.ignore_patterns('events.*', '.lock'))
  session.Export(top / 'export')
  given = [line.format(data=data) for line in lines]
  expected = {
    'lines': lines,
    'options': family.options,
    'predictions': session.Predict(given, **family.options),
    'dev': session.Evaluate(),
  }
  session.Train(6)
  expected['losses'] = [record['loss'] for record in session.History()]
  (top / 'expected.json').write_text(json.dumps(expected, indent=1))
  shutil.rmtree(live)
  shutil.rmtree(data / 'model', ignore_errors=True)  # A run outlives its download.


if __name__ == '__main__':
  for name, family in families.FAMILIES.items():
    out = pathlib.Path(__file__).with_name(f'{sys.argv[1]}-{name}.tar.xz')
    with tempfile.TemporaryDirectory() as top, tarfile.open(out, 'w:xz') as archive:
      Record(family, pathlib.Path(top))
      archive.add(top, '.')
