"""Encoders that `pull` built, on a GPU: packed, in 16 bits, and pooled there."""
