"""Multi30k, English to German. `--datadir` holds train, val and test_2016_flickr."""

from lingo import config
from lingo.params.mt import text


@config.RegisterSingleTaskModel
class Tiny(text.Tiny):
  """Three layers a side, of width 128."""

  MAX_LENGTH = 48
  BATCH_TOKENS = 44 * 48
