"""Prints data/tictactoe-all.txt: every position in which a mistake is possible, by minimax.

usage: python3 tools/tictactoe_set.py > data/tictactoe-all.txt
"""

import functools

NAMES = [column + row for row in "123" for column in "abc"]
LINES = [{0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {0, 3, 6}, {1, 4, 7}, {2, 5, 8}, {0, 4, 8}, {2, 4, 6}]


@functools.cache
def value(me: frozenset[int], you: frozenset[int]) -> int:
    """1, 0 or -1 for the player to move. Each position comes here, and is printed, once."""
    if any(line <= you for line in LINES):
        return -1
    values = {cell: -value(you, me | {cell}) for cell in range(9) if cell not in me | you}
    best = max(values.values(), default=0)
    good = [NAMES[cell] for cell in values if values[cell] == best]
    if len(good) < len(values):
        order = [0] * (len(me) + len(you))
        order[::2], order[1::2] = map(sorted, (me, you) if len(me) == len(you) else (you, me))
        print(*(NAMES[cell] for cell in order), "|", *good)
    return best


if __name__ == "__main__":
    value(frozenset(), frozenset())
