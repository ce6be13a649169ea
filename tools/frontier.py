"""The compute frontier of Jones 2021 (arXiv 2104.03113): Elo against training FLOP on Hex, and the
trade of training for search. Writes frontier.csv, trade.csv and frontier.png. A CPU gets a smaller
version. If stopped, it goes on from there."""

from __future__ import annotations

import hashlib
import math
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

from experiment import (
    Rows,
    on_gpu,
    parser_for,
    program_for,
    pyplot,
    read_rows,
    settings_of,
    write_rows,
)
from sweep import azero, cell_of, run, train


class Plan(NamedTuple):
    boards: list[int]  # the trade is measured on the last
    nets: list[tuple[int, int, int]]  # width, depth, and the games side by side, and in a batch
    generations: list[int]  # whose nets play
    training: str
    rollouts: int  # for the frontier, with
    games: int  # so many for each pair
    trade_rollouts: list[int]
    trade_games: int


GPU = Plan(
    boards=[5, 6, 7, 8, 9],
    nets=[(128, 1, 256), (128, 4, 1024), (256, 4, 4096), (512, 4, 16384)],
    generations=[1, 2, 3, 4, 6, 8, 12, 16, 24, 32],
    training="rollouts=32",
    rollouts=64,
    games=100,
    trade_rollouts=[1, 4, 16, 64, 256],
    trade_games=6,
)
CPU = Plan(
    boards=[5, 6],
    nets=[(32, 1, 32), (64, 2, 128), (128, 2, 256)],
    generations=[1, 2, 3, 4, 6, 8, 12, 16, 24, 32],
    training="rollouts=16",
    rollouts=16,
    games=40,
    trade_rollouts=[1, 4, 16, 64],
    trade_games=4,
)
Points = list[tuple[float, float]]


def train_board(program: Path, out: Path, plan: Plan, board: int) -> Rows:
    """Returns a row for each net that is to play."""
    nets = []
    for width, depth, games in plan.nets:
        settings = settings_of(
            f"{plan.training} model=mlp width={width} depth={depth} games={games} cpuct=0.25 "
            f"opening={board**2 // 4} sampled={board**2 // 4} "
            f"batchsize={games} generations={plan.generations[-1]} keep={plan.generations[-1]}"
        )
        cell = cell_of(out, program, settings)
        train(program, cell, settings)
        weights = width * (2 * board**2 + 1 + depth * width + board**2 + 1)
        for row in read_rows(cell / "log.csv"):  # a run that failed has fewer
            path = cell / f"net-{row['generation']}.safetensors"
            if int(row["generation"]) not in plan.generations:
                path.unlink(missing_ok=True)
                continue
            net = {"path": str(path.absolute()), "board": str(board), "net": f"{width}x{depth}"}
            spent = {key: row[key] for key in ("generation", "seconds", "flop")}
            nets.append({**net, **spent, "flop_a_rollout": str(2 * weights)})
    return nets


def rate(program: Path, out: Path, nets: Rows, rollouts: list[int], games: int) -> Rows:
    """Like Jones's, the search proves nothing, and takes one leaf at a time."""
    field = [{**net, "rollouts": str(r)} for net in nets for r in rollouts]
    field.reverse()  # the strongest is likely to be the anchor
    words = [f"{player.pop('path')}@{player['rollouts']}" for player in field]
    words += f"--games {games} --opening 2 --cpuct 0.25 --proofs 0 --leaves 1 --csv".split()
    table = out / f"ratings-{hashlib.sha256(' '.join(words).encode()).hexdigest()[:8]}.csv"
    if not table.exists():
        print(f"a tournament of {len(field)} on hex{nets[0]['board']}", file=sys.stderr)
        write_rows(table, azero(program, "tournament", *words))
    return [
        {**player, **{key: row[key] for key in ("elo", "low", "high")}}
        for player, row in zip(field, read_rows(table))
    ]


def measure(programs: Path | None, out: Path) -> None:
    plan = GPU if on_gpu(program_for("hex5", programs)) else CPU
    rows: Rows = []
    for board in plan.boards:
        program = program_for(f"hex{board}", programs)
        nets = train_board(program, out, plan, board)
        rows += rate(program, out, nets, [plan.rollouts], plan.games)
        write_rows(out / "frontier.csv", rows)
    write_rows(out / "trade.csv", rate(program, out, nets, plan.trade_rollouts, plan.trade_games))


def records(points: Points) -> Points:
    """The points that are higher than all those to their left."""
    best: Points = []
    for x, y in sorted(points, key=lambda point: (point[0], -point[1])):
        if not best or y > best[-1][1]:
            best.append((x, y))
    return best


def common_slope(groups: list[Points]) -> float:
    """By least squares, with an intercept for each group."""
    across = spread = 0.0
    for group in filter(None, groups):
        middle = statistics.mean(x for x, _ in group)
        across += sum((x - middle) * y for x, y in group)
        spread += sum((x - middle) ** 2 for x, _ in group)
    return across / spread if spread else math.nan


def incline(frontier: Points) -> Points:
    """The frontier without its plateaus: the lowest and the highest tenth of its Elo."""
    low, high = frontier[0][1], frontier[-1][1]
    return [(x, y) for x, y in frontier if 0.1 * (high - low) <= y - low <= 0.9 * (high - low)]


def points_of(rows: Rows, top: float) -> Points:
    return sorted((math.log10(float(row["flop"])), float(row["elo"]) - top) for row in rows)


def cheapest(rows: Rows, level: float) -> Points:
    """log10 of the FLOP for training and for a move, where a net reaches this Elo more cheaply than
    any less trained. Rollouts are interpolated, so the level must lie within those tried."""
    points = []
    for flop in {row["flop"] for row in rows}:
        curve = sorted(
            (math.log10(int(row["rollouts"]) * float(row["flop_a_rollout"])), float(row["elo"]))
            for row in rows
            if row["flop"] == flop
        )
        reached = next((i for i, (_, elo) in enumerate(curve) if elo >= level), 0)
        if reached:
            (x0, y0), (x1, y1) = curve[reached - 1 : reached + 1]
            points.append((math.log10(float(flop)), -x0 - (x1 - x0) * (level - y0) / (y1 - y0)))
    return [(x, -y) for x, y in records(points)]


def report(out: Path) -> None:
    rows = read_rows(out / "frontier.csv")
    boards = {row["board"]: [r for r in rows if r["board"] == row["board"]] for row in rows}
    tops = {board: max(float(row["elo"]) for row in own) for board, own in boards.items()}
    frontiers = {board: records(points_of(own, tops[board])) for board, own in boards.items()}
    print("| Board | Elo for 10 times the training | Elo from the least training to the most |")
    print("|---|---|---|")
    for board, line in frontiers.items():
        print(f"| {board}x{board} | {common_slope([incline(line)]):.0f} | {-line[0][1]:.0f} |")
    slope = common_slope([incline(line) for line in frontiers.values()])
    print(f"| all | {slope:.0f} (Jones: about 500) | |")

    trade = read_rows(out / "trade.csv") if (out / "trade.csv").exists() else []
    elos = [float(row["elo"]) for row in trade] or [0]
    levels = range(-250, round(min(elos) - max(elos)), -250)
    contours = {level: cheapest(trade, max(elos) + level) for level in levels}
    factor = 10 ** -common_slope(list(contours.values()))
    points = sum(len(contour) for contour in contours.values() if len(contour) > 1)
    print(f"\n10 times the training replaces {factor:.0f} times the search (Jones: about 15)")
    print(f"That fit has {points} points.")
    searches = [
        [(math.log10(int(r["rollouts"])), float(r["elo"])) for r in trade if r["flop"] == flop]
        for flop in {row["flop"] for row in trade}
    ]
    print(f"Over all the nets, 10 times the search is worth {common_slope(searches):.0f} Elo.")

    figure, (left, right) = pyplot().subplots(1, 2, figsize=(10, 4), layout="constrained")
    for index, (board, own) in enumerate(boards.items()):
        for net in {row["net"] for row in own}:
            curve = points_of([row for row in own if row["net"] == net], tops[board])
            left.plot(*zip(*curve), color=f"C{index}", alpha=0.3, linewidth=1)
        left.plot(*zip(*frontiers[board]), ".-", color=f"C{index}", label=f"{board}x{board}")
    left.set(xlabel="training, log10 FLOP", ylabel="Elo against the board's best net")
    left.set_title(f"{slope:.0f} Elo for 10 times the training")
    for level, contour in contours.items():
        if len(contour) > 1:
            right.plot(*zip(*contour), ".-", label=f"{level} Elo")
    right.set(xlabel="training, log10 FLOP", ylabel="search, log10 FLOP for a move")
    right.set_title(f"10x the training replaces {factor:.0f}x the search")
    for panel in (left, right):
        panel.grid(alpha=0.3)
        if panel.lines:
            panel.legend(fontsize="small")
    figure.savefig(out / "frontier.png", dpi=90)
    print(out / "frontier.png")


def main() -> None:
    given = parser_for("frontier", __doc__).parse_args()
    if not given.redraw:
        measure(given.programs, given.out)
    report(given.out)


if __name__ == "__main__":
    run(main)
