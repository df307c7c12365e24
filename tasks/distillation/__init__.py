"""Distillation: any task with logits learns from another model's."""

from lingo.tasks.distillation.rewrite import Distill

__all__ = ['Distill']
