"""lastword on a GPU, beside transformers and vLLM. `make gpu` runs it."""
