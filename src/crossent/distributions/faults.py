"""An alias for `tables.columns`, until it imports this from `crossent.distributions`."""

from crossent.distributions.validation import check_weights

__all__ = ["check_weights"]
