"""Timers and Markdown tables for the benchmarks. A peer is another library doing the same work."""

import time

import numpy as np


def timed(function, *arguments, **options):
    """The result of one call, and its time in seconds."""
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def best_time(call, seconds=0.5, min_repeats=3):
    """The shortest time of one call, over at least `min_repeats` runs and about `seconds`."""
    start = time.perf_counter()
    call()
    batch = max(1, int(1e-3 / (time.perf_counter() - start)))
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < min_repeats or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        times.append((time.perf_counter() - start) / batch)
    return min(times)


def compare_times(ours, peers, rtol, seconds=0.5):
    """Our time and each peer's, after a check that each peer gives our answer."""
    answer = np.asarray(ours(), dtype=float)
    for name, peer in peers.items():
        theirs = np.asarray(peer(), dtype=float)
        atol = rtol * np.abs(answer).mean()
        np.testing.assert_allclose(theirs, answer, rtol=rtol, atol=atol, err_msg=name)
    # PyTorch's threads spin for a while after their work, and would hold a core.
    time.sleep(0.05)
    return best_time(ours, seconds), {
        name: best_time(peer, seconds, min_repeats=2) for name, peer in peers.items()
    }


def duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def ratio(value):
    return f"{value:.1f}×" if value < 10 else f"{value:.0f}×"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))
