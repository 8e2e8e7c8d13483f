"""What differs between devices: how a graph is lowered, where its cache lies, and how a step is run."""
