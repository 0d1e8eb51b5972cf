"""Branch and bound for the tree of least cost, where cost is the sum of weight × depth.

A short search runs these functions as they are, on lists. A long one runs them compiled by Numba,
on arrays. So they allocate nothing, and index one axis at a time.
"""

from typing import Any, NamedTuple

import numpy as np

from crossent.coding.merging import merge_lightest

UNLIMITED = 1 << 62
NO_QUESTION = -1
# What is known of a set of items: its fingerprint, its size, and a lower bound on its cost. The
# memo adds the question that reaches the bound, if one is known to.
FIELDS = 5
HIGH, LOW, SIZE, FLOOR, QUESTION = range(FIELDS)
# For fewer items than this, Huffman's bound is quicker than a look in the memo.
WORTH_RECALLING = 6


class Board(NamedTuple):
    """What a search works on. Items are numbered from the lightest up."""

    questions: Any  # [row]: the question's name in the memo and in the result
    answers: Any  # [row][item]
    weights: Any  # [item]
    keys: Any  # [item][HIGH, LOW]: random words, whose XORs over a set are its fingerprint
    memo: Any  # [slot][field], with a power of two of slots
    steps: Any  # [0]: how many more answers may be looked at; below 0, the search is cut off
    # Room to work in, for each depth of the search, and for Huffman's algorithm:
    rows: Any  # [depth][option]
    sides: Any  # [depth][option][no, yes][field]
    items: Any  # [depth][place]
    nodes: Any  # [weights, parents][node]

    @classmethod
    def of(cls, questions: Any, answers: Any, weights: Any, keys: Any) -> "Board":
        """A board of arrays, with one question for each way to split the items."""
        patterns = np.packbits(answers ^ answers[:, :1], axis=1)
        distinct = np.sort(np.unique(patterns.view(f"V{patterns.shape[1]}"), return_index=True)[1])
        options, items = len(distinct), len(weights)
        depths = min(options, items) + 1
        return cls(
            questions=questions[distinct],
            answers=answers[distinct].view(np.int8),
            weights=weights,
            keys=keys,
            memo=np.zeros((1, FIELDS), np.int64),
            steps=np.zeros(1, np.int64),
            rows=np.zeros((depths, options), np.int64),
            sides=np.zeros((depths, options, 2, FIELDS - 1), np.int64),
            items=np.zeros((depths, items), np.int64),
            nodes=np.zeros((2, 2 * items), np.int64),
        )


def solve(
    board: Board, items: Any, rows: Any, floor: int, limit: int, depth: int
) -> tuple[int, int]:
    """The least cost of telling the items apart and its first question, if that is under `limit`.

    If not, a lower bound of at least `limit`. `rows` are the questions to try, and `floor` is a
    known lower bound. A search that is cut off gives the best question so far, if it has one.
    """
    high = low = weight = 0
    for item in items:
        high ^= board.keys[item][HIGH]
        low ^= board.keys[item][LOW]
        weight += board.weights[item]
    entry, question = board.memo[high & (len(board.memo) - 1)], NO_QUESTION
    if entry[HIGH] == high and entry[LOW] == low:
        floor, question = max(floor, entry[FLOOR]), entry[QUESTION]
    if floor >= limit or question != NO_QUESTION:
        return floor, question
    board.steps[0] -= len(rows) * (len(items) + len(rows) // 8)  # Options are compared in pairs.
    if board.steps[0] < 0:
        return floor, NO_QUESTION

    count = list_options(board, items, rows, high, low, depth)
    rows, sides = board.rows[depth][:count], board.sides[depth]
    bound_options(board, items, rows, sides)
    drop_needless_guesses(board, items, rows, sides)
    least = UNLIMITED
    while limit > floor:
        option = most_promising(sides, count)
        no, yes = sides[option][0], sides[option][1]
        cost = weight + no[FLOOR] + yes[FLOOR]
        if cost >= limit:
            least = min(least, cost)
            break
        # The smaller side first: it is solved sooner, and leaves less room for the other.
        smaller = int(yes[SIZE] < no[SIZE])
        for answer in (smaller, 1 - smaller):
            side = sides[option][answer]
            if cost < limit and side[SIZE] > 2:  # Any two items reach their floor.
                select(items, board.answers[rows[option]], answer, board.items[depth])
                left, rest = board.items[depth][: side[SIZE]], cost - side[FLOOR]
                cost = rest + solve(board, left, rows, side[FLOOR], limit - rest, depth + 1)[0]
        if board.steps[0] < 0:
            return floor, question
        least, no[FLOOR] = min(least, cost), UNLIMITED
        if cost < limit:
            limit, question = cost, board.questions[rows[option]]

    floor = max(floor, least)
    if len(items) >= entry[SIZE]:  # Of two sets, a slot keeps the one that cost more to learn.
        entry[HIGH], entry[LOW], entry[SIZE] = high, low, len(items)
        entry[FLOOR], entry[QUESTION] = floor, question
    return floor, question


def list_options(board: Board, items: Any, rows: Any, high: int, low: int, depth: int) -> int:
    """Note each distinct way to split the items, with its sides' fingerprints. Return how many."""
    count, sides = 0, board.sides[depth]
    for row in rows:
        answers = board.answers[row]
        yes_high = yes_low = size = 0
        for item in items:
            yes_high ^= board.keys[item][HIGH] * answers[item]
            yes_low ^= board.keys[item][LOW] * answers[item]
            size += answers[item]
        if 0 < size < len(items) and is_new(sides, count, yes_low):
            no, yes = sides[count][0], sides[count][1]
            yes[HIGH], yes[LOW], yes[SIZE] = yes_high, yes_low, size
            no[HIGH], no[LOW], no[SIZE] = high ^ yes_high, low ^ yes_low, len(items) - size
            board.rows[depth][count] = row
            count += 1
    return count


def is_new(sides: Any, count: int, low: int) -> bool:
    """Whether no earlier option has a side with this fingerprint."""
    repeats = 0
    for option in range(count):
        repeats += (sides[option][0][LOW] == low) | (sides[option][1][LOW] == low)
    return repeats == 0


def bound_options(board: Board, items: Any, rows: Any, sides: Any) -> None:
    """Give each side a floor: what the memo knows, or else the cost of its Huffman code."""
    # The memo is read in a loop of its own, so that the processor waits for many slots at once.
    for index in range(2 * len(rows)):
        side = sides[index >> 1][index & 1]
        slot = side[HIGH] & (len(board.memo) - 1) if side[SIZE] >= WORTH_RECALLING else 0
        entry = board.memo[slot]
        side[FLOOR] = entry[FLOOR] * ((entry[HIGH] == side[HIGH]) & (entry[LOW] == side[LOW]))
    weights, parents = board.nodes[0], board.nodes[1]
    for index in range(2 * len(rows)):
        side, answers = sides[index >> 1][index & 1], board.answers[rows[index >> 1]]
        if side[FLOOR] == 0 and side[SIZE] > 1:
            size = 0
            for item in items:
                weights[size] = board.weights[item]
                size += answers[item] == index & 1
            side[FLOOR] = merge_lightest(weights, size, parents)


def drop_needless_guesses(board: Board, items: Any, rows: Any, sides: Any) -> None:
    """Rule out guesses, the questions that single out one item, where others do no worse.

    Guesses in a row are best made heaviest first, and a guess at a lightest item can always swap
    with the question after it. So the heaviest guess is kept, and beside it only guesses at heavier
    items than the lightest, if there is some other kind of question to follow them.
    """
    best, only_guesses = 0, True
    for option in range(len(rows)):
        item = guessed(board, items, rows[option], sides[option])
        best, only_guesses = max(best, item), only_guesses and item >= 0
    for option in range(len(rows)):
        item = guessed(board, items, rows[option], sides[option])
        if 0 <= item < best and (only_guesses or board.weights[item] == board.weights[items[0]]):
            sides[option][0][FLOOR] = UNLIMITED


def guessed(board: Board, items: Any, row: int, sides: Any) -> Any:
    """The one item that a question singles out, or −1."""
    if min(sides[0][SIZE], sides[1][SIZE]) == 1:
        for item in items:
            if board.answers[row][item] == (sides[1][SIZE] == 1):
                return item
    return -1


def most_promising(sides: Any, count: int) -> int:
    """The option whose floors add up to least."""
    best, least = 0, UNLIMITED
    for option in range(count):
        floor = sides[option][0][FLOOR] + sides[option][1][FLOOR]
        if floor < least:
            best, least = option, floor
    return best


def select(items: Any, answers: Any, answer: int, chosen: Any) -> None:
    """Put the items that give this answer at the start of `chosen`."""
    size = 0
    for item in items:
        chosen[size] = item
        size += answers[item] == answer
