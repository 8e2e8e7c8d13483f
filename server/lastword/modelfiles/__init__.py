"""Reads the files beside a model's graph into frozen values. No other package parses them."""
