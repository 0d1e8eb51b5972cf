"""Lossless compression with a language model, in files that open on any machine.

`codec` cuts a file's text into `segments`, which `tokenizer` turns into tokens. A `predictor` gives
their probabilities, and `decisions` range-codes them in a way that tolerates the drift of those
probabilities between machines. `container` is the file format.
"""
