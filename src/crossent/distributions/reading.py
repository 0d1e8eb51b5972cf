"""An alias for `torch.batch`, until it imports this from `crossent.distributions`."""

from crossent.distributions.containers import deferred_rows

__all__ = ["deferred_rows"]
