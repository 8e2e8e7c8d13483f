"""The KV cache's blocks, and the prefix cache over them."""
