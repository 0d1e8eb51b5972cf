"""Statistics that merge across batches: sums, rankings and samples, and their intervals."""
