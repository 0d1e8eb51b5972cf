"""Language models: loading, tokenizers, and the logits of a window of tokens."""
