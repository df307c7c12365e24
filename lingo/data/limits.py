"""The largest sizes that an input takes. A typing slip must not exhaust the memory."""

from collections.abc import Mapping

from lingo import config, errors

ROWS = 1 << 20
LENGTH = 1 << 24
BATCH_TOKENS = 1 << 27
INPUT_FIELDS = {
  'batch_size': ROWS,
  'batch_multiple': ROWS,
  'bucket_batch_limit': ROWS,
  'token_budget': BATCH_TOKENS,
  'num_buckets': 1 << 10,
  'seq_len': LENGTH,
  'max_length': LENGTH,
  'source_max_length': LENGTH,
  'target_max_length': LENGTH,
}


def Check(what: str, value: object, most: int) -> None:
  """Refuses a number above `most`, or a list that holds one."""
  for size in value if isinstance(value, list | tuple) else [value]:
    if isinstance(size, int | float):
      errors.RequireAtMost(what, size, most)


def CheckFields(p: config.Params, limits: Mapping[str, int]) -> None:
  for name, most in limits.items():
    if name in p:
      Check(f'`{name}`', p.Get(name), most)
