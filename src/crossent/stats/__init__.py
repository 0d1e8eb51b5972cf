"""Statistics that merge across batches: sums, rankings and samples, and confidence intervals.

Each accumulator has `+`, whose result does not depend on how the rows were cut into batches, nor
(but for rounding) on the order of the terms. So threads and clusters share the streaming code.
"""
