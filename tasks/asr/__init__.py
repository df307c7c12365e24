"""Speech recognition."""

from lingo.tasks.asr.frontend import Transcriber
from lingo.tasks.asr.input import SpeechInput
from lingo.tasks.asr.layout import FindSpeech
from lingo.tasks.asr.log_mel import MelAsrFrontend
from lingo.tasks.asr.model import CtcModel
from lingo.tasks.asr.spec_augment import SpecAugment
from lingo.tasks.asr.whisper import WhisperModel
from lingo.tasks.asr.whisper_features import WhisperFeatures, WhisperInput
from lingo.tasks.asr.whisper_frontend import WhisperTranscriber

__all__ = [
  'CtcModel',
  'FindSpeech',
  'MelAsrFrontend',
  'SpecAugment',
  'SpeechInput',
  'Transcriber',
  'WhisperFeatures',
  'WhisperInput',
  'WhisperModel',
  'WhisperTranscriber',
]
