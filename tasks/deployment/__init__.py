"""Exports for engines that are made for deployment."""

from lingo.tasks.deployment.exporting import Export

__all__ = ['Export']
