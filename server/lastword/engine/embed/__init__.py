"""Batching for encoders, and the heads that turn their states into vectors, scores and spans."""
