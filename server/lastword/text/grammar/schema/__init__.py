"""From JSON Schema to Lark."""
