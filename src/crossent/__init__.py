"""Cross-entropy: how surprised a model is, and how much of that is its own fault."""
