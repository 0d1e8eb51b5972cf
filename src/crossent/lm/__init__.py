"""Language models: loading, tokenizers, and the sources of token log-probabilities."""
