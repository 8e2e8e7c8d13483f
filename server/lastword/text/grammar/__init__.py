"""Constraints on an answer, as grammars that llguidance follows. Only this package imports it."""
