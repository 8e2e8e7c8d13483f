"""Tool calls: how a model is shown its tools, and the formats in which it calls them."""
