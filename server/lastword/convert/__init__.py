"""Builds a model version, holding ordinary ONNX, from a checkpoint or an export."""
