"""The games again, written from their rules, and an exhaustive search of a few plies."""

import random
from typing import NamedTuple

NEIGHBOURS = [(1, 0), (0, 1), (-1, 0), (0, -1)]
LINES = [(1, 0), (0, 1), (1, 1), (1, -1)]
DRAW = 2


class State(NamedTuple):
    stones: tuple  # a frozenset of (x, y) for each colour
    ply: int = 0
    winner: object = None  # a colour, or DRAW
    passes: int = 0
    ko: object = None


def flood(seed, area, steps):
    reached, frontier = {seed}, [seed]
    while frontier:
        x, y = frontier.pop()
        fresh = {(x + dx, y + dy) for dx, dy in steps} & area - reached
        reached |= fresh
        frontier += fresh
    return reached


def run_from(cell, dx, dy, stones):
    cells = []
    while (cell := (cell[0] + dx, cell[1] + dy)) in stones:
        cells.append(cell)
    return cells


def sides(state):
    return state.stones[state.ply % 2], state.stones[1 - state.ply % 2]


def after(state, mine, yours, *rest):
    return State((yours, mine) if state.ply % 2 else (mine, yours), state.ply + 1, *rest)


class Gobang:
    start = State((frozenset(), frozenset()))

    def __init__(self, columns, rows=None, line=5):
        self.cells = [(x, y) for x in range(columns) for y in range(rows or columns)]
        self.size, self.line = columns, line

    def name(self, move):
        return move if move == "pass" else f"{chr(97 + move[0])}{move[1] + 1}"

    def moves(self, state):
        taken = state.stones[0] | state.stones[1]
        return [cell for cell in self.cells if cell not in taken]

    def connects(self, cell, mine, colour):
        return any(
            len(run_from(cell, dx, dy, mine) + run_from(cell, -dx, -dy, mine)) + 1 >= self.line
            for dx, dy in LINES
        )

    def play(self, state, cell):
        mine, yours = sides(state)
        full = DRAW if state.ply + 1 == len(self.cells) else None
        won = self.connects(cell, mine, state.ply % 2)
        return after(state, mine | {cell}, yours, state.ply % 2 if won else full)


class Connect4(Gobang):
    def name(self, move):
        return str(move[0] + 1)

    def moves(self, state):
        empty = super().moves(state)
        return [(x, y) for x, y in empty if (x, y - 1) not in empty]


class Hex(Gobang):
    def connects(self, cell, mine, colour):
        group = flood(cell, mine, [*NEIGHBOURS, (1, -1), (-1, 1)])
        return {0, self.size - 1} <= {stone[1 - colour] for stone in group}


class Reversi(Gobang):
    start = State((frozenset({(3, 2), (2, 3)}), frozenset({(2, 2), (3, 3)})))

    def flips(self, cell, mine, yours):
        flipped = set()
        for dx, dy in [*LINES, *((-dx, -dy) for dx, dy in LINES)]:
            cells = run_from(cell, dx, dy, yours)
            if cells and (cells[-1][0] + dx, cells[-1][1] + dy) in mine:
                flipped.update(cells)
        return flipped

    def moves(self, state):
        return [c for c in super().moves(state) if self.flips(c, *sides(state))] or ["pass"]

    def play(self, state, move):
        mine, yours = sides(state)
        gained = set() if move == "pass" else {move} | self.flips(move, mine, yours)
        state = after(state, mine | gained, yours - gained)
        black, white = state.stones
        if any(
            self.flips(c, black, white) | self.flips(c, white, black) for c in super().moves(state)
        ):
            return state
        lead = len(black) - len(white)
        return state._replace(winner=0 if lead > 0 else 1 if lead < 0 else DRAW)


class Go(Gobang):
    """Area scoring with komi 7.5, simple ko, no suicide, and at most two plies for each cell."""

    def alive(self, stones, others):
        empty = set(self.cells) - stones - others
        return frozenset(s for s in stones if flood(s, stones | empty, NEIGHBOURS) & empty)

    def moves(self, state):
        def allowed(cell):
            mine, yours = sides(state)
            yours = self.alive(yours, mine | {cell})
            return cell != state.ko and cell in self.alive(mine | {cell}, yours)

        return [*filter(allowed, super().moves(state)), "pass"]

    def play(self, state, move):
        mine, yours = sides(state)
        if move == "pass":
            state = after(state, mine, yours, None, state.passes + 1)
        else:
            left = self.alive(yours, mine | {move})
            near = {(move[0] + dx, move[1] + dy) for dx, dy in NEIGHBOURS} & set(self.cells)
            ko = min(yours - left) if len(yours - left) == 1 and near <= yours else None
            state = after(state, mine | {move}, left, None, 0, ko)
        if state.passes < 2 and state.ply < 2 * len(self.cells):
            return state
        black, white = (
            len(set().union(*(flood(s, set(self.cells) - others, NEIGHBOURS) for s in own)))
            for own, others in (state.stones, state.stones[::-1])
        )
        return state._replace(winner=int(black - white < 7.5))


GAMES = {
    "connect4": Connect4(7, 6, 4),
    "tictactoe": Gobang(3, line=3),
    "gobang9": Gobang(9),
    "gobang13": Gobang(13),
    "hex3": Hex(3),
    "hex13": Hex(13),
    "reversi6": Reversi(6),
    "go3": Go(3),
}


def wins(game, state, colour, plies):
    """Whether the colour can force a win within that many plies."""
    if state.winner is not None or plies == 0:
        return state.winner == colour
    replies = (wins(game, game.play(state, m), colour, plies - 1) for m in game.moves(state))
    return (any if state.ply % 2 == colour else all)(replies)


def classify(game, state, kinds):
    """The position's kind and its right moves, if it is one of these and has a wrong move too."""
    colour = state.ply % 2
    options = {move: game.play(state, move) for move in game.moves(state)}

    def those(winner, plies):
        return [move for move in options if wins(game, options[move], winner, plies - 1)]

    kind, good = "win in one", those(colour, 1)
    if not good and kinds != [kind]:
        kind, good = "only block", sorted(set(options) - set(those(1 - colour, 2)), key=str)
        if len(good) > 1:
            wanted = "win in three" in kinds and not those(colour, 2)
            kind, good = "win in three", those(colour, 3) if wanted else []
    return (kind, good) if kind in kinds and 0 < len(good) < len(options) else (None, [])


def tactics(name, count):
    """For each kind, that many (moves, right replies), from the later part of random games."""
    game, rng = GAMES[name], random.Random(name)
    found = {"win in one": [], "only block": [], "win in three": []}
    while kinds := [kind for kind in found if len(found[kind]) < count]:
        states, moves = [game.start], []
        while states[-1].winner is None:
            moves.append(rng.choice(game.moves(states[-1])))
            states.append(game.play(states[-1], moves[-1]))
        for back in rng.sample(range(1, max(5, len(game.cells) // 6)), 3):
            ply = max(len(moves) - back, 0)
            kind, good = classify(game, states[ply], kinds)
            if kind and len(found[kind]) < count:
                found[kind].append(([*map(game.name, moves[:ply])], [*map(game.name, good)]))
    return found
