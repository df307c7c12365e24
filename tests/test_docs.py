"""Runs the examples in the docs and in docstrings, and checks the generated reference."""

import doctest
import html
import json
import os
import re
import shlex
import socket
import subprocess
import sys

import markdown
import pytest

import manual
import markup
import pages
import surface
import tiny_pretrained
from lingo import config
from lingo.cli import main
from lingo.config import params
from lingo.core import nested_map
from lingo.layers import builder
from lingo.tasks import pretrained

_TEXTS = {page: page.read_text('utf-8') for page in pages.ALL}
_WITH_EXAMPLES = [
  page
  for page, text in _TEXTS.items()
  if page.parent.name != 'tutorials' and pages.Blocks(text, '(?:sh|python)')
]


def Tutorial(name):
  return _TEXTS[pages.DOCS / f'tutorials/{name}.md']


def RunExamples(text, folder, changes=()):
  """Runs the `sh` blocks in one shell, then the `python` ones. Others only illustrate."""
  for old, new in changes:
    assert old in text
    text = text.replace(old, new)
  script = ''.join(pages.Blocks(text, 'sh'))
  if code := '\n'.join(pages.Blocks(text, 'python')):
    (folder / 'example.py').write_text(code, 'utf-8')
    script += 'python example.py'
  path = f'{os.path.dirname(sys.executable)}{os.pathsep}{os.environ["PATH"]}'
  done = subprocess.run(
    ['bash', '-eo', 'pipefail', '-c', f"trap 'jobs -p | xargs -r kill' EXIT\n{script}"],
    cwd=folder,
    env=os.environ | {'PATH': path},
    capture_output=True,
    text=True,
  )
  assert done.returncode == 0, done.stdout + done.stderr
  return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize('page', _WITH_EXAMPLES, ids=lambda p: p.name)
def test_examples_run(page, tmp_path):
  RunExamples(_TEXTS[page], tmp_path)


@pytest.mark.slow
def test_the_translation_tutorial_gives_what_it_shows(tmp_path):
  text = Tutorial('translate')
  (shown,) = pages.Blocks(text, 'text')
  output = RunExamples(text, tmp_path)
  assert output.endswith(shown)
  assert float(re.findall(r'\bbleu\W+([\d.]+)', output)[-1]) > 95


@pytest.mark.slow
def test_the_chat_tutorial_trains_serves_and_exports_a_tiny_model(tmp_path):
  with socket.create_server(('127.0.0.1', 0)) as free:
    port = free.getsockname()[1]
  tiny = tiny_pretrained.WriteRecorded('llama', tmp_path / 'tiny')
  changes = [
    ('HuggingFaceTB/SmolLM2-135M-Instruct', shlex.quote(tiny)),
    ('SEQ_LEN=192', 'SEQ_LEN=128'),
    ('SCHEDULE_STEPS=60', 'SCHEDULE_STEPS=2 --set task.train.plan.xla=False'),
    ('8000', str(port)),
  ]
  output = RunExamples(Tutorial('chat'), tmp_path, changes)
  assert '⟦{"drink": ' in output
  reply, _ = json.JSONDecoder().raw_decode(output, output.index('{"id"'))
  assert reply['choices'][0]['message']['role'] == 'assistant'
  assert reply['usage']['completion_tokens'] > 0
  assert (tmp_path / 'barista/model.safetensors').is_file()


@pytest.mark.slow
def test_the_tutorial_of_a_new_project_gives_what_it_shows(tmp_path):
  text = Tutorial('own-task')
  (shown,) = pages.Blocks(text, 'text')
  output = RunExamples(text, tmp_path)
  assert f'\n{shown}' in output and '3 passed' in output


def test_that_tutorial_quotes_the_project_as_it_is():
  files = (pages.ROOT / 'lingo/cli/project').glob('*.py.in')
  project = re.sub(r'  """.*"""\n\n', '', ''.join(f.read_text('utf-8') for f in files))
  quotes = pages.Blocks(Tutorial('own-task'), 'py')
  assert quotes and [quote for quote in quotes if quote not in project] == []


def test_commands_that_only_illustrate_have_real_flags():
  text = ''.join(_TEXTS.values()).replace('\\\n', '')
  commands = re.findall(r'^(?: {4}|\$ )?lingo ([a-z-]+) (--.*)', text, re.MULTILINE)
  assert len(commands) > 20
  for name, flags in (x for x in commands if x[0] != 'harness'):
    parser = main.Parser(prog=f'lingo {name}', allow_abbrev=False)
    main._Module(name).AddArguments(parser)
    parser.Parse(shlex.split(re.split(r' [|<>&#]', flags)[0]))


@pytest.mark.parametrize('page', pages.ALL, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
  for target, anchor in re.findall(
    r'\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)', re.sub('`[^`\n]*`', '', page.read_text())
  ):
    file = page.parent / target if target else page
    assert file.exists(), target
    if anchor:
      headings = re.findall(r'^#+ (.*)', file.read_text(), re.MULTILINE)
      assert anchor in [
        re.sub(r'[^\w -]', '', h).lower().replace(' ', '-') for h in headings
      ]


def test_code_names_pages_that_exist():
  sources = (file.read_text('utf-8') for file in (pages.ROOT / 'lingo').rglob('*.py'))
  named = set(re.findall(r'docs/[\w/-]+\.md', ''.join(sources)))
  assert named and [name for name in named if not (pages.ROOT / name).exists()] == []


def Entries():
  """The text under each heading of the reference, by its anchor."""
  parts = re.split(r'^#+ .* \{#(.*)\}$', '\n'.join(manual.Pages().values()), flags=re.M)
  return dict(zip(parts[1::2], map(html.unescape, parts[2::2]), strict=True))


def test_the_reference_has_every_name_field_and_method():
  entries, missing = Entries(), []

  def Described(name):
    """Follows a name to its home, and a class to its bases."""
    lines = re.findall(r'^(?:The same as|It inherits from) .*', entries[name], re.M)
    onward = re.findall(r'\.md#(.*?)\)', ''.join(lines))
    return entries[name] + ''.join(map(Described, onward))

  for package in surface.Packages():
    for name in package.__all__:
      thing, text = getattr(package, name), Described(f'{package.__name__}.{name}')
      if isinstance(thing, type):
        facts = surface.Facts(thing, hooks=surface.Hooks() - {'__init__'})
        wanted = {re.match(r'field ([\w.]+)=|(\w+)\(|', fact) for fact in facts}
        wanted = {match[1] or match[2] for match in wanted} - {None, 'Params'}
        missing += [(name, x) for x in wanted if f'<code>{x}</code>' not in text]
  assert not missing, str(missing)


def test_the_reference_has_every_flag_experiment_and_family():
  entries = Entries()
  wanted = {f'lingo-{name}': [] for name in main.COMMANDS}
  for name, parser in surface.Parsers().items():
    flags = re.findall(r'^  (--\w+)', parser.format_help(), re.MULTILINE)
    wanted[anchor := name.removeprefix('python -m ').replace(' ', '-')] = flags
    assert (parser.epilog or '')[-20:] in entries[anchor]
  for name, cls in config.GetAllRegisteredClasses().items():
    if cls.__module__.startswith('lingo.'):
      wanted[name] = [key for key in dir(cls) if re.fullmatch(r'[A-Z][A-Z_]+', key)]
  for name, family in pretrained.Families().items():
    if family.__module__.startswith('lingo.'):
      wanted[name] = [head.architecture for head in family.HEADS.values()]
  assert {'lingo-train', 'lingo.tools.merge_lora', 'mt.text.Tiny', 'llama'} < set(
    wanted
  )
  missing = [
    (k, x) for k, xs in wanted.items() for x in xs if f'>{x}' not in entries[k]
  ]
  assert wanted.keys() <= entries.keys() and missing == []


@pytest.mark.parametrize(
  'text', ['<script>a</script> &amp;', '**b** [c](d) a_b_ {: #e}', '# f | g \\*', '- h']
)
def test_a_docstring_stays_text(text):
  extensions = ['attr_list', 'tables']
  for written in markup.Docstring(text), markup.Table(['x'], [[markup.Code(text)]]):
    page = markdown.markdown(written, extensions=extensions)
    assert text in map(html.unescape, re.split('<[^>]*>', page))


@pytest.mark.parametrize('module', [params, nested_map, builder])
def test_docstring_examples(module):
  failed, attempted = doctest.testmod(module)
  assert attempted and not failed
