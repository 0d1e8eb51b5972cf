"""Entropy as questions, codes and bytes: prefix codes, question trees and compression."""

from crossent.coding.compression.api import compress, compress_file, decompress, decompress_file
from crossent.coding.compression.result import Compression
from crossent.coding.prefix.api import huffman
from crossent.coding.prefix.result import Code
from crossent.coding.questions.api import questions
from crossent.coding.questions.result import Strategy
from crossent.coding.tree import Step

__all__ = [
    "Code",
    "Compression",
    "Step",
    "Strategy",
    "compress",
    "compress_file",
    "decompress",
    "decompress_file",
    "huffman",
    "questions",
]
