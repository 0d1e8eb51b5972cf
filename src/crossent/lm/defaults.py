"""The default language model, and the general compressor that models are compared with."""

import lzma

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"
DEFAULT_REVISION = "93efa2f097d58c2a74874c7e644dbc9b0cee75a2"
"""Pinned, because a compressed file needs exactly the weights that wrote it."""

XZ_PRESET = 6 | lzma.PRESET_EXTREME
"""`xz -6e`, which up to 8 MiB equals `xz -9e`. Opening its output takes 9 MiB."""
