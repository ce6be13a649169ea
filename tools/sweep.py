#!/usr/bin/env python3
"""Trains a grid of settings and judges every cell alike.

usage: ./run.sh GAME sweep --cpuct 0.5,1,2 --noise 0,0.25 --seed 1,2 --generations 20

Any flag of train may be given, and a list makes it an axis. Seeds are averaged in the table.
A cell is judged on the project's positions where the game has them, else against `rollout`.
  --out DIR            for the cells and sweep.csv (default runs/sweep-GAME); done cells are skipped
  --judge-rollouts N   for judging (default 600)
"""

from __future__ import annotations

import csv
import hashlib
import itertools
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

SWITCHES = ("gate", "global-pools")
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
        flags[name] = [value] if name in ("out", "judge-rollouts") else value.split(",")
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


def judge(program: Path, cell: Path, rollouts: str, by_positions: bool) -> float:
    if by_positions:
        rows = azero(program, "eval", "--csv", "--net", cell, "--rollouts", rollouts)
        mistakes = sum(int(row["search_mistakes"]) for row in rows)
        return 100 * mistakes / sum(int(row["positions"]) for row in rows)
    match = ["--rollouts-a", rollouts, "--rollouts-b", "1000", "--games", "100"]
    (row,) = azero(program, "arena", cell, "rollout", "--csv", *match)
    return int(row["wins"]) + int(row["draws"]) / 2


def result_of(
    program: Path, cell: Path, words: list[str], rollouts: str, by_positions: bool
) -> str:
    """Trains and judges the cell, as far as that is still to do. Returns a score or a setback."""
    verdict = cell / f"judged-at-{quote(rollouts, safe='')}.txt"
    setback = cell / "setback.txt"
    for known in (verdict, setback):
        if known.exists() and known.read_text():
            return known.read_text().strip()
    try:
        if not any(cell.glob("judged-*")):
            print("training", *words, file=sys.stderr)
            resume = ["--resume"] if (cell / "state.safetensors").exists() else []
            azero(program, "train", "--out", cell, *resume, *(f"--{word}" for word in words))
        result = f"{judge(program, cell, rollouts, by_positions):.2f}"
    except Failure as failure:
        message = str(failure).replace(str(cell), "")
        result = next((name for sign, name in SETBACKS.items() if sign in message), "")
        if not result:
            raise
        print(failure, file=sys.stderr)
        verdict = setback
    verdict.write_text(f"{result}\n")
    (cell / "state.safetensors").unlink(missing_ok=True)  # hundreds of MB for each cell
    return result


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
    print(*(f"{axis:>12}" for axis in axes), f" {measure} (and by seed)")
    for key, scores in by_cell.items():
        setbacks = [score for score in scores if score in SETBACKS.values()]
        mean = setbacks[0] if setbacks else f"{statistics.mean(map(float, scores)):6.2f}"
        print(*(f"{value:>12}" for value in key), f"{mean}  [{', '.join(scores)}]")


def main() -> None:
    if len(sys.argv) < 3 or "--help" in sys.argv or "-h" in sys.argv:
        print(__doc__)
        return
    program = Path(sys.argv[1])  # run.sh passes a path; once installed, it is a game's name
    if not program.name.startswith("azero-"):
        program = Path(__file__).with_name(f"azero-{program.name}")
    if not program.is_file():
        sys.exit(f"azero: {program} is not installed")
    game = program.name.removeprefix("azero-")
    flags = parse(sys.argv[2:])
    out = Path(flags.pop("out", [f"runs/sweep-{game}"])[0])
    rollouts = flags.pop("judge-rollouts", ["600"])[0]
    sets = sorted(program.parent.glob(f"../share/azero/{game}-*.txt"))
    measure = "mistakes_percent" if sets else "score_against_rollout_percent"
    axes = [name for name in flags if len(flags[name]) > 1 or name == "seed"]

    # A result holds only for the program that trained it and the positions that judged it.
    version = fingerprint([program, *sets])
    cells = out / f"program-{version}"
    if not cells.exists() and any(path.is_dir() for path in out.glob("*")):
        print(f"the cells in {out} are another program's, and are not used", file=sys.stderr)
    results = []
    for values in itertools.product(*flags.values()):
        settings = dict(zip(flags, values))
        words = [f"{name}={value}" for name, value in sorted(settings.items())]
        cell = cells / quote(",".join(words) or "defaults", safe="=,")
        result = result_of(program, cell, words, rollouts, bool(sets))
        if fingerprint([program, *sets]) != version:
            shutil.rmtree(cell)  # either program may have had a hand in it
            sys.exit(f"azero: {program.name} was rebuilt during the sweep; start it again")
        results.append({**{axis: settings[axis] for axis in axes}, measure: result})
    save_table(out, results)
    print_table(results)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("\nStopped. The same command goes on from here.")
    except Failure as failure:
        sys.exit(str(failure))
    except OSError as error:
        sys.exit(f"azero: {error}")
