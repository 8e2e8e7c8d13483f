"""From llama.cpp's GBNF to Lark."""
