"""Decoders on an NVIDIA GPU, on stock operators alone."""
