"""Entropy as questions and codes: the best prefix code, and the best questions for a table."""

from crossent.coding.prefix import Code, huffman
from crossent.coding.strategy import Strategy, questions
from crossent.coding.tree import Step

__all__ = ["Code", "Step", "Strategy", "huffman", "questions"]
