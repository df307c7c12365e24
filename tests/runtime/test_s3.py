"""Runs on a real S3 server, SeaweedFS, in a network namespace that has only loopback."""

import contextlib
import json
import os
import pathlib
import shutil
import subprocess
import sys
import time

import pytest

import toys
from namespaces import Namespace

pytestmark = pytest.mark.slow

_TESTS = pathlib.Path(toys.__file__).parent
_KEY, _SECRET = 'madeupkey', 'madeupsecret0123456789'
_SERVER, _PROXY = 8333, 8334
_SHORT = '--set=task.train.plan.xla=False', '--set=task.train.save_interval_steps=5'


class Store:
  def __init__(self, enter, folder, stack):
    self._enter, self._folder, self._stack = enter, folder, stack
    self._env = {k: x for k, x in os.environ.items() if not k.startswith('AWS_')} | {
      'AWS_ACCESS_KEY_ID': _KEY,
      'AWS_SECRET_ACCESS_KEY': _SECRET,
      'AWS_EC2_METADATA_DISABLED': 'true',
      'AWS_ENDPOINT_URL': f'http://127.0.0.1:{_PROXY}',
      'AWS_DEFAULT_REGION': 'us-east-1',
      'NO_PROXY': '127.0.0.1',
      'LINGO_LEASE_SECONDS': '3',
      'PYTHONPATH': str(_TESTS),
    }
    self.count = 0

  def Start(self, *command, **env):
    self.count += 1
    with (log := self._folder / f'{self.count}.log').open('w') as file:
      process = subprocess.Popen(
        [*self._enter, *map(str, command)],
        stdout=file,
        stderr=file,
        env=self._env | env,
        cwd=self._folder,
      )
    self._stack.callback(lambda: (process.kill(), process.wait()))
    process.log = log
    return process

  def Lingo(self, machine, *args, **env):
    """Each machine has a cache of its own."""
    cache = str(self._folder / machine)
    return self.Start(sys.executable, '-m', 'lingo', *args, LINGO_CACHE=cache, **env)

  def Client(self, code):
    """Runs code on `s3`, a client that goes straight to the server."""
    script = f'import s3fs; s3 = s3fs.S3FileSystem()\n{code}'
    direct = f'http://127.0.0.1:{_SERVER}'
    return Finish(self.Start(sys.executable, '-c', script, AWS_ENDPOINT_URL=direct))

  def Misbehave(self, *rules):
    (self._folder / 'injected').write_text('')
    (self._folder / 'next.json').write_text(json.dumps(rules))
    (self._folder / 'next.json').replace(self._folder / 'rules.json')

  @property
  def injected(self):
    return (self._folder / 'injected').read_text()


def Finish(process, status=0):
  assert process.wait(200) == status, process.log.read_text()
  log = process.log.read_text()
  assert _SECRET not in log
  return log


def Await(process, condition):
  while not condition():
    assert process.poll() is None, process.log.read_text()
    time.sleep(0.02)


@pytest.fixture
def store(tmp_path):
  weed = shutil.which(os.environ.get('SEAWEEDFS', 'weed'))
  with Namespace('unshare', '-rn') as enter, contextlib.ExitStack() as stack:
    if not (weed and enter):
      refuse = pytest.fail if os.environ.get('CI') else pytest.skip
      refuse(
        'This needs network namespaces, and SeaweedFS on the PATH or in $SEAWEEDFS.'
      )
    store = Store(enter, tmp_path, stack)
    (tmp_path / 'weed').mkdir()
    store.Start(
      *(weed, 'server', '-s3', '-ip=127.0.0.1', '-ip.bind=127.0.0.1', '-dir=weed'),
      *('-master.telemetry=false', '-master.volumeSizeLimitMB=64', '-volume.max=20'),
      *('-master.raftHashicorp', '-master.electionTimeout=1s', f'-s3.port={_SERVER}'),
      *(
        '-s3.port.iceberg=0',
        '-s3.localSocket=s3.sock',
        '-filer.localSocket=filer.sock',
      ),
    )
    store.Misbehave()
    store.Start(sys.executable, _TESTS / 'faulty_store.py', _PROXY, _SERVER, tmp_path)
    store.Client(
      'import time\n'
      'for _ in range(200):\n'
      '  try: s3.mkdirs("bucket", exist_ok=True); s3.pipe("bucket/ready", b"1"); break\n'
      '  except Exception: time.sleep(0.2)'
    )
    yield store


def test_a_run_lives_in_a_store_that_misbehaves(store, tmp_path):
  for i in range(7):
    toys.WriteCorpus(
      tmp_path / 'corpus' / 'data' / f'train-{i:05d}-of-00007.txt', 30, i
    )
  store.Client('s3.put("corpus", "bucket/corpus", recursive=True)')
  settings = [x.removeprefix('--set=') for x in _SHORT]
  toys.Trained(tmp_path / 'local', settings, toys.Lm, datadir=tmp_path / 'corpus')
  train = 'train', '--logdir=s3://bucket/run'
  first = *train, '--model=toys.Lm', '--datadir=s3://bucket/corpus', *_SHORT

  # Training goes on to its end while an upload hangs, and keeps a second trainer out.
  store.Misbehave(
    ['GET .*list-type', 'page', 2],
    ['PUT .*/ckpt-0*(?!5\\.)[1-9]\\d*\\.index', 'hang', 0],
  )
  doomed = store.Lingo('one', *first, '--max_steps=5')
  Finish(doomed)
  doomed = store.Lingo('one', *train, '--max_steps=20')
  Await(
    doomed, lambda: 'hang' in store.injected and 'step 20/20' in doomed.log.read_text()
  )
  assert 'holds its lease' in Finish(store.Lingo('two', *train), 2)
  doomed.kill()
  assert 'continuation-token' in store.injected

  # Another machine takes over from the last whole checkpoint.
  store.Misbehave(
    ['(PUT|GET) .*(ckpt-0*(5|20)\\.|-00003-)', 'fail', 1],
    ['GET .*(\\.data-|-00004-)', 'cut', 1],
    ['PUT .*\\.data-', 'slow', 0.5],
  )
  assert 'Resuming from step 5.' in Finish(store.Lingo('two', *train, '--max_steps=20'))
  assert {line.split()[0] for line in store.injected.splitlines()} == {
    'fail',
    'cut',
    'slow',
  }

  store.Misbehave()
  script = """if True:
    import lingo, toys
    session = lingo.Session(logdir='s3://bucket/run')
    session.Evaluate('dev')
    session.Export('s3://bucket/export')
    options = {'temperature': 0, 'max_length': 5}
    exported = lingo.Predictor('s3://bucket/export')
    assert exported.Predict('the', **options) == session.Predict('the', **options)
    warm = {'task.train.warm_start.checkpoint': 's3://bucket/run@20'}
    lingo.Session(toys.Lm, 'warm', datadir='corpus', overrides=warm).Save()
  """
  Finish(store.Start(sys.executable, '-c', script, LINGO_CACHE=str(tmp_path / 'three')))
  store.Client('s3.get("bucket/run", "fetched", recursive=True)')
  fetched = tmp_path / 'fetched'
  toys.AssertSameBits(toys.Saved(fetched), toys.Saved(tmp_path / 'local'))
  toys.AssertSameBits(toys.Weights(tmp_path / 'warm'), toys.Weights(fetched))
  names = {x.name for x in (tmp_path / 'local' / 'train').glob('ckpt-*')}
  assert {x.name for x in (fetched / 'train').glob('ckpt-*')} == names
  assert (fetched / 'eval_dev' / 'about.txt').exists()
  kept = [x for top in ('fetched', 'one', 'two') for x in (tmp_path / top).rglob('*')]
  assert not [x for x in kept if x.is_file() and _KEY.encode() in x.read_bytes()]

  wrong = store.Lingo('two', 'cache', AWS_SECRET_ACCESS_KEY='wrong')
  assert 'working copy of s3://bucket/run' in Finish(wrong)
  log = Finish(
    store.Lingo('two', 'compare', 's3://bucket/run', AWS_SECRET_ACCESS_KEY='wrong'), 2
  )
  assert 'access is refused' in log and 'Traceback' not in log
