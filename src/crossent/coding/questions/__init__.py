"""Optimal decision trees of yes/no questions about the rows of a table.

The attribute `crossent.coding.questions` is the public function, which hides this package. Reach
its modules with `from crossent.coding.questions import search`, and not by attribute access.
"""
