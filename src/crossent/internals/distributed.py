"""Process groups by name, which is the only way for one to enter a PyTorch operator."""

from __future__ import annotations

from typing import Any

from torch.distributed import distributed_c10d


def group_named(name: Any) -> Any:
    """The process group with this `group_name`."""
    return distributed_c10d._resolve_process_group(name)  # type: ignore[attr-defined]
