"""Continuous batching for decoders: each step runs the next tokens of every sequence, and samples."""
