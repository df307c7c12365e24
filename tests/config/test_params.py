import fractions
import json

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from lingo import config, core, errors, layers
from lingo.config import overrides, stored


def Make(**values):
  p = config.Params()
  for name, value in values.items():
    p.Define(name, value, '')
  return p


def FromNode(node):
  kind, value = node['kind'], node['value']
  if kind in ('params', 'dict'):
    return (Make if kind == 'params' else dict)(
      **{k: FromNode(v) for k, v in value.items()}
    )
  if kind in ('list', 'tuple'):
    return (list if kind == 'list' else tuple)(map(FromNode, value))
  return {'dtype': tf.as_dtype, 'class': lambda _: fractions.Fraction}.get(
    kind, lambda v: v
  )(value)


@pytest.fixture
def tree(reference):
  assert core.WeightParams  # Importing core teaches configs about dtypes.
  return FromNode(json.loads((reference / 'params-text/tree.json').read_text()))


def test_text_matches_lingvo_and_reads_back(tree, reference):
  text = (reference / 'params-text/tree.txt').read_text()
  assert tree.ToText() == text
  other = tree.Copy().Set(
    count=0, lines='', dtype=tf.int8, kind=int, pair=(), both='', backslash='', table={}
  )
  other.named['left'].dim = 0
  assert other != tree
  assert other.FromText(text) == tree


def test_stored_form_is_lossless(tree):
  tree.Set(
    nothing=layers.LayerNorm.Params(), rate=float('inf'), table={1: b'\0', (2,): {3}}
  )
  data = json.loads(json.dumps(stored.ToJson(tree), allow_nan=False))
  assert stored.FromJson(data) == tree
  assert data['params']['nothing']['params']['cls'] == {
    'import': 'lingo.layers:LayerNorm'
  }


def test_a_field_added_later_takes_its_default():
  data = stored.ToJson(layers.LayerNorm.Params().Set(input_dim=3))
  del data['params']['center']
  assert stored.FromJson(data) == layers.LayerNorm.Params().Set(input_dim=3)


def test_a_lambda_is_stored_but_cannot_be_loaded():
  with pytest.raises(errors.ConfigError, match='--model'):
    stored.FromJson(stored.ToJson(Make(fn=lambda: 1)))


@given(
  st.text()
  | st.integers()
  | st.floats(allow_nan=False)
  | st.lists(st.integers(), min_size=1)
)
def test_text_with_types_round_trips(value):
  assert Make(x=None).FromTextWithTypes(Make(x=value).ToTextWithTypes()).x == value


def test_paths_copies_and_freezing():
  p = Make(a=Make(b=[Make(c=1)], d={'k': Make(c=2)}), e=None)
  copy = p.Copy()
  assert p.Set(**{'a.b[0].c': 5, "a.d['k'].c": 6}).Get("a.d['k'].c") == 6
  assert copy.a.b[0].c == 1
  assert (
    p.TextDiff(copy)
    == "< a.b[0].c : 5\n> a.b[0].c : 1\n< a.d['k'].c : 6\n> a.d['k'].c : 2\n"
  )
  assert p.ParamIsSet('a.b') and not p.ParamIsSet('e.f')
  assert p.Delete('a.d').a.GetKeys() == ['b']
  assert Make(e=1, z=2).MergeCommonKeysFrom(p).e is None
  p.Freeze()
  with pytest.raises(TypeError):
    p.e = 1
  assert not p.Copy().IsImmutable()


def test_unknown_and_repeated_keys():
  p = Make(inner=Make(learning_rate=0.1), learning=1)
  with pytest.raises(AttributeError, match="Did you mean 'learning_rate'"):
    p.Set(**{'inner.lerning_rate': 1})
  with pytest.raises(AttributeError, match='already defined'):
    p.Define('learning', 2, '')


@pytest.mark.parametrize(
  ('old', 'text', 'new'),
  [
    (True, 'no', False),
    (True, '0', False),
    (False, 'true', True),
    (1, '1e3', 1000),
    (0.5, '2', 2.0),
    ('a', 'no', 'no'),
    (None, '0', 0),
    (None, '0.5', 0.5),
    (None, 'False', False),
    (None, 'a/b.txt', 'a/b.txt'),
    (None, '[1, None]', [1, None]),
    ((1,), '[2, 3]', (2, 3)),
    (tf.float32, 'bfloat16', tf.bfloat16),
    (Make(y=1), 'None', None),
    (Make(y=1), 'LayerNorm', layers.LayerNorm.Params()),
  ],
)
def test_overrides_are_typed(old, text, new):
  p = Make(x=old)
  overrides.SetFields(p, overrides.Collect([f'x={text}']))
  assert (type(p.x), p.x) == (type(new), new)


@pytest.mark.parametrize(
  ('old', 'text'),
  [
    (True, 'maybe'),
    (1, '0.5'),
    (1, ''),
    (0.5, 'nan'),
    (None, 'no'),
    ([1], '__import__("os")'),
    ([1], '3'),
    (tf.float32, 'float33'),
    (Make(y=1), '3'),
  ],
)
def test_bad_overrides_name_the_field(old, text):
  with pytest.raises(errors.ConfigError, match=r'^size '):
    overrides.SetFields(Make(size=old), overrides.Collect([f'size={text}']))


def test_lingvo_override_text_splits_outside_quotes():
  found = overrides.FromLingvoText("a.b:1; c : 'x;y' ;\n# note\nd:['p;q']", ';\n')
  assert list(map(str, found)) == ['a.b=1', "c='x;y'", "d=['p;q']"]


def test_an_override_that_a_parent_overwrites_names_the_field_to_set():
  stack = layers.StackedTransformerLayers.Params()
  p = Make(stack=stack.Set(num_layers=1, mdl_dim=8, hidden_dim=8, num_atten_heads=2))
  deep = 'stack.transformer_layer_params_tpl.tr_atten_tpl.atten_tpl.num_heads'
  overrides.SetFields(p, overrides.Collect({deep: 4}))
  with pytest.raises(
    errors.ConfigError, match=r'TransformerAttentionLayer.*Set stack.num_atten_heads'
  ):
    p.stack.Instantiate()
  p.stack.num_atten_heads = 4
  assert p.stack.Instantiate().x_layers[0].self_atten.atten.dim_per_head == 2
