import numpy as np
import pytest

from lingo import errors
from lingo.compat import spectrum_augmenter


def _Hidden(**fields):
  p = spectrum_augmenter.SpectrumAugmenter.Params().Set(**fields)
  paddings = np.float32(np.arange(12) >= 10)[None].repeat(2000, 0)
  ones = np.ones([2000, 12, 8, 1], np.float32)
  return p.Instantiate().FPropDefaultTheta(ones, paddings)[0].numpy()[..., 0] == 0


def test_spans_are_whole_steps_inside_the_utterance():
  hidden = _Hidden(freq_mask_max_bins=0, time_mask_max_frames=4)
  assert (hidden == hidden[..., :1]).all() and not hidden[:, 10:].any()
  assert np.bincount(hidden[..., 0].sum(1)) / 2000 == pytest.approx(
    [0.25] * 4, abs=0.04
  )
  assert hidden[:, :10].any(0).all()


def test_bands_are_whole_bins():
  hidden = _Hidden(freq_mask_max_bins=3, time_mask_max_frames=0)
  assert (hidden == hidden[:, :1]).all()
  assert np.bincount(hidden[:, 0].sum(1)) / 2000 == pytest.approx([1 / 3] * 3, abs=0.04)


def test_warping_is_refused():
  with pytest.raises(errors.ConfigError, match='time_warp_max_frames'):
    _Hidden(time_warp_max_frames=3)
