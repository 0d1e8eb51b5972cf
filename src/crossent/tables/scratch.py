"""Temporary files that last as long as the table that reads them."""

import os
import tempfile
import weakref
from pathlib import Path


def scratch_file(owner: object) -> Path:
    """An empty private file, which is removed when `owner` is collected or Python exits."""
    handle, name = tempfile.mkstemp(prefix="crossent-")
    os.close(handle)
    weakref.finalize(owner, Path(name).unlink, missing_ok=True)
    return Path(name)
