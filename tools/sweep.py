#!/usr/bin/env python3
"""Trains a grid of settings and judges every cell alike.

usage: ./run.sh GAME sweep --cpuct 0.5,1,2 --noise 0,0.25 --seed 1,2 --generations 20

Any flag of train may be given, and a list makes it an axis. The table has each setting's mean over
seeds, with its 95% interval, and says which settings are within noise of the best.
A cell is judged on the project's positions where the game has them, else against `rollout`.
  --out DIR            for the cells and sweep.csv (default runs/sweep-GAME); done cells are skipped
  --judge-rollouts N   for judging (default 600)
  --judge tournament   judge by Elo instead, in a tournament of all the cells
  --judge-games N      for each pair in that tournament (default 100)
  --program A,B        an axis of programs for this game, such as an edited one and the original
  --commands           only print a command for each cell, for GNU parallel or Slurm to run;
                       afterwards the same sweep without this flag gathers their results
  --no-table           only do the cells, as those commands do
"""

from __future__ import annotations

import csv
import hashlib
import itertools
import math
import os
import shlex
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

SWITCHES = ("gate", "global-pools", "commands", "no-table")
OWN = ("out", "judge", "judge-rollouts", "judge-games", "commands", "no-table")  # never axes
# Failures that are a cell's result, by a word of their message. Any other ends the sweep.
SETBACKS = {"diverged": "diverged", "overflowed": "diverged", "untrained": "untrained"}


def parse(words: list[str]) -> dict[str, list[str]]:
    flags: dict[str, list[str]] = {}
    name = ""
    for word in words:
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
            flags[name] = [value or ("1" if name in SWITCHES else "")]
        elif name:
            flags[name] = [word]
            name = ""
        else:
            sys.exit(f"azero: sweep does not take '{word}'; write lists without spaces, as in 1,2")
    for name, (value,) in flags.items():
        flags[name] = [value] if name in OWN else value.split(",")
        if not all(flags[name]):
            sys.exit(f"azero: --{name} needs a value, or a list such as 1,2")
    return flags


class Failure(Exception):
    """The last words of a command that failed."""


def azero(*command: str | Path) -> list[dict[str, str]]:
    done = subprocess.run(command, capture_output=True, text=True)
    last_words = done.stderr.strip().rpartition("\n")[2]
    if done.returncode < 0:
        raise Failure(f"azero: {command[1]} was killed by signal {-done.returncode}")
    if done.returncode:
        raise Failure(last_words)
    if "is untrained" in last_words:  # as --lr 0 or --gate may leave it; it still has a score
        print(last_words, file=sys.stderr)
    return list(csv.DictReader(done.stdout.splitlines()))


def fingerprint(files: list[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


def sets_of(program: Path) -> list[Path]:
    game = program.name.removeprefix("azero-")
    return sorted(program.parent.glob(f"../share/azero/{game}-*.txt"))


def cell_of(out: Path, program: Path, settings: dict[str, str]) -> Path:
    """A result holds only for the program that trained it and the positions that judged it."""
    name = ",".join(f"{flag}={value}" for flag, value in sorted(settings.items())) or "defaults"
    if len(name := quote(name, safe="=,")) > 200:  # more than a file system takes
        name = f"{name[:180]}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return out / f"program-{fingerprint([program, *sets_of(program)])}" / name


def remembered(cell: Path, name: str, work: Callable[[], str]) -> str:
    """The work's result, which is kept in the cell under this name; or else the cell's setback."""
    verdict, setback = cell / name, cell / "setback.txt"
    for known in (verdict, setback):
        if known.exists() and known.read_text():
            return known.read_text().strip()
    try:
        result = work()
    except Failure as failure:
        message = str(failure).replace(str(cell), "")
        result = next((word for sign, word in SETBACKS.items() if sign in message), "")
        if not result:
            raise
        print(failure, file=sys.stderr)
        verdict = setback
    verdict.write_text(f"{result}\n")
    (cell / "state.safetensors").unlink(missing_ok=True)  # hundreds of MB for each cell
    return result


def train(program: Path, cell: Path, settings: dict[str, str]) -> str:
    """Trains the cell, as far as that is still to do. Returns "trained" or a setback."""

    def work() -> str:
        words = [f"{name}={value}" for name, value in sorted(settings.items())]
        print("training", *words, file=sys.stderr)
        resume = ["--resume"] if (cell / "state.safetensors").exists() else []
        azero(program, "train", "--out", cell, *resume, *(f"--{word}" for word in words))
        return "trained"

    return remembered(cell, "trained.txt", work)


def mistakes(program: Path, cell: Path, rollouts: str) -> tuple[float, float]:
    """In percent of the project's positions: with search, and by the net alone."""
    rows = azero(program, "eval", "--csv", "--net", cell, "--rollouts", rollouts)
    search, net, positions = (
        sum(int(row[key]) for row in rows)
        for key in ("search_mistakes", "net_mistakes", "positions")
    )
    return 100 * search / positions, 100 * net / positions


def judge(program: Path, cell: Path, rollouts: str, by_positions: bool) -> str:
    def work() -> str:
        if by_positions:
            return f"{mistakes(program, cell, rollouts)[0]:.2f}"
        match = ["--rollouts-a", rollouts, "--rollouts-b", "1000", "--games", "100"]
        (row,) = azero(program, "arena", cell, "rollout", "--csv", *match)
        return f"{int(row['wins']) + int(row['draws']) / 2:.2f}"

    return remembered(cell, f"judged-at-{quote(rollouts, safe='')}.txt", work)


def rate(program: Path, cells: list[Path], rollouts: str, games: str) -> dict[Path, str]:
    """Each cell's Elo above the mean of them all."""
    nets = [cell.absolute() / "net.safetensors" for cell in cells]
    rows = azero(program, "tournament", *nets, "--csv", "--rollouts", rollouts, "--games", games)
    mean = statistics.mean(float(row["elo"]) for row in rows)
    return {cell: f"{float(row['elo']) - mean:.0f}" for cell, row in zip(cells, rows)}


def student(freedom: float) -> float:
    """The t within which 95% of Student's distribution lies. It integrates over t's angle."""
    angles = [(i + 0.5) * math.pi / 40000 for i in range(20000)]
    sums = list(itertools.accumulate(math.cos(angle) ** (freedom - 1) for angle in angles))
    angle = next(angle for angle, part in zip(angles, sums) if part >= 0.95 * sums[-1])
    return math.sqrt(freedom) * math.tan(angle)


def margin(*samples: list[float]) -> float:
    """Half of the 95% interval of one mean, or of the difference of two (Welch 1947)."""
    if min(map(len, samples)) < 2:
        return math.inf
    shares = [statistics.variance(sample) / len(sample) for sample in samples]
    if not any(shares):
        return 0
    freedom = sum(shares) ** 2 / sum(v * v / (len(s) - 1) for v, s in zip(shares, samples))
    return student(freedom) * math.sqrt(sum(shares))


def within_noise(a: list[float], b: list[float]) -> bool:
    return abs(statistics.mean(a) - statistics.mean(b)) <= margin(a, b)


def save_table(out: Path, results: list[dict[str, str]]) -> None:
    """An earlier table that says something else is kept as sweep-N.csv."""
    table, fresh = out / "sweep.csv", out / f"sweep.csv.{os.getpid()}"
    with open(fresh, "w", newline="") as file:
        writer = csv.DictWriter(file, list(results[0]))
        writer.writeheader()
        writer.writerows(results)
    if table.exists() and table.read_bytes() != fresh.read_bytes():
        names = (out / f"sweep-{number}.csv" for number in itertools.count(1))
        kept = table.rename(next(name for name in names if not name.exists()))
        print(f"the earlier table is now {kept}", file=sys.stderr)
    fresh.replace(table)


def print_table(results: list[dict[str, str]]) -> None:
    *axes, measure = (column for column in results[0] if column != "seed")
    by_cell: dict[tuple[str, ...], list[str]] = {}
    for result in results:
        by_cell.setdefault(tuple(result[a] for a in axes), []).append(result[measure])
    sound = {
        key: [float(score) for score in scores]
        for key, scores in by_cell.items()
        if not set(scores) & set(SETBACKS.values())
    }
    choose = min if measure.startswith("mistakes") else max
    best = choose(sound.values(), key=statistics.mean, default=[])
    print(*(f"{axis:>12}" for axis in axes), f" {measure}, its 95% interval (and by seed)")
    for key, scores in by_cell.items():
        summary = next((score for score in scores if score in SETBACKS.values()), "")
        remark = ""
        if key in sound:
            summary = f"{statistics.mean(sound[key]):6.2f}"
            summary += f" +- {margin(sound[key]):.2f}" if len(scores) > 1 else ""
            remark = "within noise of the best" if within_noise(sound[key], best) else "worse"
            remark = remark if len(scores) > 1 else ""  # one seed says nothing of the noise
            remark = "" if len(sound) < 2 else "best" if sound[key] is best else remark
        print(*(f"{v:>12}" for v in key), f"{summary}  [{', '.join(scores)}]  {remark}".rstrip())


def main() -> None:
    if len(sys.argv) < 3 or "--help" in sys.argv or "-h" in sys.argv:
        print(__doc__)
        return
    usual = Path(sys.argv[1])  # run.sh passes a path; once installed, it is a game's name
    if not usual.name.startswith("azero-"):
        usual = Path(__file__).with_name(f"azero-{usual.name}")
    if not usual.is_file():
        sys.exit(f"azero: {usual} is not installed")
    flags = parse(sys.argv[2:])
    own = {name: flags.pop(name)[0] for name in OWN if name in flags}
    out = Path(own.get("out", f"runs/sweep-{usual.name.removeprefix('azero-')}"))
    rollouts = own.get("judge-rollouts", "600")
    if own.get("judge", "tournament") != "tournament":
        sys.exit(f"azero: --judge takes tournament, not '{own['judge']}'")
    measure = "mistakes_percent" if sets_of(usual) else "score_against_rollout_percent"
    measure = "elo" if "judge" in own else measure
    axes = [name for name in flags if len(flags[name]) > 1 or name == "seed"]
    grid = [dict(zip(flags, values)) for values in itertools.product(*flags.values())]

    if own.pop("commands", "0") != "0":
        start = [sys.executable, os.path.abspath(__file__), str(usual.absolute()), "--no-table"]
        for point in grid:
            given = {**own, **point, "out": str(out.absolute())}
            if "program" in given:
                given["program"] = os.path.abspath(given["program"])
            print(shlex.join([*start, *(f"--{name}={value}" for name, value in given.items())]))
        return

    programs = [Path(point.get("program", usual)).absolute() for point in grid]
    recipes = [{k: v for k, v in point.items() if k != "program"} for point in grid]
    cells = [cell_of(out, program, recipe) for program, recipe in zip(programs, recipes)]
    if not any(cell.parent.exists() for cell in cells) and any(out.glob("program-*")):
        print(f"the cells in {out} are another program's, and are not used", file=sys.stderr)
    scores = {}
    for program, recipe, cell in zip(programs, recipes, cells):
        scores[cell] = train(program, cell, recipe)
        if measure != "elo":
            scores[cell] = judge(program, cell, rollouts, measure == "mistakes_percent")
        if cell_of(out, program, recipe) != cell:
            shutil.rmtree(cell)  # either program may have had a hand in it
            sys.exit(f"azero: {program.name} was rebuilt during the sweep; start it again")
    if own.get("no-table", "0") != "0":
        return
    if measure == "elo":
        trained = [cell for cell in scores if scores[cell] == "trained"]
        scores.update(rate(usual.absolute(), trained, rollouts, own.get("judge-games", "100")))
    results = [
        {**{axis: point[axis] for axis in axes}, measure: scores[cell]}
        for point, cell in zip(grid, cells)
    ]
    save_table(out, results)
    print_table(results)


def run(command: Callable[[], None]) -> None:
    try:
        command()
    except KeyboardInterrupt:
        sys.exit("\nStopped. The same command goes on from here.")
    except Failure as failure:
        sys.exit(str(failure))
    except OSError as error:
        sys.exit(f"azero: {error}")


if __name__ == "__main__":
    run(main)
