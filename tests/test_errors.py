import importlib.metadata
import pathlib
import re
import tomllib

_ROOT = pathlib.Path(__file__).parents[1]


def _Name(requirement):
  return re.match(r'[\w.-]+', requirement)[0].lower().replace('_', '-')


def test_the_extra_that_an_error_names_installs_the_missing_module():
  project = tomllib.loads((_ROOT / 'pyproject.toml').read_text())['project']
  providers = importlib.metadata.packages_distributions()
  asked = {
    pair
    for folder in ('lingo', 'tasks', 'tools')
    for file in (_ROOT / folder).rglob('*.py')
    for pair in re.findall(
      r"ImportExtra\(\s*'(\w+)[\w.]*',\s*'(\w+)'", file.read_text()
    )
  }
  wrong = [
    (module, extra)
    for module, extra in sorted(asked)
    if module in providers
    and set(map(_Name, providers[module])).isdisjoint(
      map(_Name, project['optional-dependencies'][extra])
    )
  ]
  assert len(asked) > 20 and wrong == []
