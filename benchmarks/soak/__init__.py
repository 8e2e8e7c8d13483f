"""Many mixed calls on tiny models, each held to what its request must give. See docs/benchmarks.md."""
