"""Keeps a recipe's warm-up short beside its run."""

from typing import Any

from lingo.optim import fitting

Within, Shortened = fitting.Warmup, fitting.ShortenWarmup


def Steps(recipe: Any) -> int:
  """Returns WARMUP_STEPS, or fewer if SCHEDULE_STEPS has been made short without it."""
  for settings in map(vars, [recipe, *type(recipe).__mro__]):
    if 'WARMUP_STEPS' in settings:
      break
    if 'SCHEDULE_STEPS' in settings:
      return Within(recipe.WARMUP_STEPS, recipe.SCHEDULE_STEPS)
  return recipe.WARMUP_STEPS
