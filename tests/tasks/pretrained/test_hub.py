"""Downloads, by the hub's own client, from a hub on loopback."""

import functools
import hashlib
import http.server
import json
import pathlib
import threading

import huggingface_hub
import numpy as np
import pytest

import denial
import tiny_pretrained
from lingo import errors, hub
from lingo.tasks import pretrained

OLD, NEW = 'a' * 40, 'b' * 40


class Handler(http.server.BaseHTTPRequestHandler):
  def do_HEAD(self):
    _, _, model, _, revision, name = self.path.split('/')
    commit = self.server.refs.get(revision, revision)
    path, content = self.server.folder / commit / name, b''
    if model != 'model':
      status, code = 401, 'GatedRepo' if model == 'gated' else 'RepoNotFound'
    elif path.exists():
      status, code, content = 200, '', path.read_bytes()
    else:
      status, code = (
        404,
        'EntryNotFound' if path.parent.exists() else 'RevisionNotFound',
      )
    self.send_response(status)
    self.send_header('X-Error-Code', code)
    self.send_header('X-Repo-Commit', commit)
    self.send_header('ETag', hashlib.sha256(content).hexdigest())
    self.send_header('Content-Length', len(content))
    self.end_headers()
    return content

  def do_GET(self):
    self.wfile.write(self.do_HEAD())

  def log_message(self, *args):
    pass


@pytest.fixture
def server(tmp_path, monkeypatch):
  """Serves me/model: two layers at `v1`, and at `main` the same in a shard."""
  for commit in OLD, NEW:
    tiny_pretrained.WriteGpt2(tmp_path / commit)
  (tmp_path / NEW / 'model.safetensors').rename(tmp_path / NEW / '1.safetensors')
  index = json.dumps({'weight_map': {'transformer.wte.weight': '1.safetensors'}})
  (tmp_path / NEW / 'model.safetensors.index.json').write_text(index)
  with http.server.HTTPServer(('127.0.0.1', 0), Handler) as made:
    made.folder, made.refs = tmp_path, {'main': NEW, 'v1': OLD}
    download = functools.partial(
      huggingface_hub.hf_hub_download,
      endpoint=f'http://127.0.0.1:{made.server_port}',
      token=False,
    )
    monkeypatch.setattr(huggingface_hub, 'hf_hub_download', download)
    settings = {'HF_HUB_CACHE': str(tmp_path / 'cache'), 'HF_HUB_OFFLINE': False}
    for name, value in (settings | {'HF_HUB_DISABLE_TELEMETRY': True}).items():
      monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setattr(hub, '_commits', {})
    hub._TellAbsence.cache_clear()
    threading.Thread(target=made.serve_forever, args=[0.01], daemon=True).start()
    yield made
    made.shutdown()


def Table(source):
  return pretrained.TaskParams(source).Instantiate().theta.emb.wm


@pytest.mark.parametrize('remembers_absence', [True, False])
def test_a_cached_sharded_model_loads_offline(server, monkeypatch, remembers_absence):
  expected = Table('me/model')
  ids = pretrained.TokenizerParams('me/model').Instantiate().Encode('a b')
  if not remembers_absence:  # As after `hf download`.
    for marker in server.folder.glob('cache/*/.no_exist/*/*'):
      marker.unlink()
  monkeypatch.setattr(huggingface_hub.constants, 'HF_HUB_OFFLINE', True)
  hub._commits.clear()
  np.testing.assert_array_equal(Table('me/model'), expected)
  assert pretrained.TokenizerParams('me/model').Instantiate().Encode('a b') == ids
  with pytest.raises(hub.UnreachableError):
    Table('me/model@v1')


def test_a_revision_is_pinned_and_recorded(server, caplog):
  assert pretrained.TaskParams('me/model@v1').rewrites[0].source == 'me/model@v1'
  assert hub.FindFile('me/model@v1', 'model.safetensors')
  assert hub.FindFile(f'me/model@{OLD}', 'model.safetensors')
  hub.File('me/model', 'config.json')
  server.refs['main'] = OLD  # It moves between two downloads.
  assert hub.FindFile('me/model', 'model.safetensors') is None
  assert hub.Revisions() == {
    'me/model@v1': OLD,
    f'me/model@{OLD}': OLD,
    'me/model': NEW,
  }
  assert f'Using me/model@{NEW}.' in caplog.text


@pytest.mark.parametrize(
  ('source', 'message'),
  [
    ('me/gated', 'me/gated is gated.*hf auth login.*HF_TOKEN'),
    ('me/typo', 'no folder me/typo.*If it is private, log in'),
    ('me/model@v2', "no revision 'v2'"),
    ('me/model@../x', 'neither a folder'),
  ],
)
def test_refusals(server, source, message):
  with pytest.raises(errors.DataError, match=message):
    pretrained.TaskParams(source)


def Load(source):
  pretrained.TokenizerParams(source).Instantiate().Encode('a')
  Table(source)


@pytest.mark.parametrize(
  'name', ['..', '.', 'config.json', 'tokenizer.json', 'model.safetensors']
)
def test_no_permission_is_not_called_damage(name):
  with denial.OpenFolder() as folder:
    source = tiny_pretrained.WriteGpt2(folder / 'above' / 'model')
    pathlib.Path(source, 'model.safetensors').chmod(0o644)
    Load(source)
    denied = denial.Denied(pathlib.Path(source, name).resolve())
    with denied, pytest.raises(errors.DataError, match=r'cannot be read .Permission'):
      Load(source)


@pytest.mark.parametrize(
  ('name', 'content'),
  [
    *(
      (name, content)
      for name in ('config', 'tokenizer', 'tokenizer_config', 'model.safetensors.index')
      for content in ([], None, 'x')
    ),
    ('config', {'model_type': 'gpt2', 'n_layer': True}),
    ('config', {'model_type': 'gpt2', 'n_head': 0}),
    ('config', {'model_type': 'gpt2', 'attn_pdrop': -1}),
    ('tokenizer_config', {'add_prefix_space': 'false'}),
    ('model.safetensors.index', {'weight_map': ['a']}),
    ('model.safetensors.index', {'weight_map': {'a': 1}}),
  ],
)
def test_json_of_the_wrong_type(tmp_path, name, content):
  source = tiny_pretrained.WriteGpt2(tmp_path / 'model')
  (tmp_path / 'model' / 'model.safetensors').unlink()
  (tmp_path / 'model' / f'{name}.json').write_text(json.dumps(content))
  with pytest.raises(errors.DataError, match=f'{name}.json'):
    Load(source)
