"""Optimal prefix codes: `huffman`, and its result `Code`."""
