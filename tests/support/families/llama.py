"""Llama and its close relatives."""

from tests.support.tiny import FAMILIES

TINY = FAMILIES

PUBLISHED = {}
