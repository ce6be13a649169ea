"""What departures.py and frontier.py share: their flags, programs, tables and pictures."""

from __future__ import annotations

import argparse
import csv
import importlib.util
import subprocess
import sys
from pathlib import Path
from typing import Any

from sweep import Failure

ROOT = Path(__file__).resolve().parent.parent
Rows = list[dict[str, str]]


def parser_for(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--out", type=Path, default=Path("runs", name), help=f"for everything (runs/{name})")
    add("--programs", type=Path, help="a directory of azero-GAME; by default make builds them")
    add("--redraw", action="store_true", help="only fit and draw, from the CSV files in --out")
    return parser


def program_for(game: str, programs: Path | None) -> Path:
    if programs:
        return programs.absolute() / f"azero-{game}"
    make = ["make", "-s", "--no-print-directory", "-C", str(ROOT), f"GAME={game}", "program"]
    done = subprocess.run(make, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise Failure(f"azero: cannot build {game}")
    return ROOT / done.stdout.strip()


def on_gpu(program: Path) -> bool:
    match = [str(program), "arena", "random", "random", "--games", "2"]
    done = subprocess.run(match, capture_output=True, text=True)
    if done.returncode:
        raise Failure(done.stderr.strip())
    print(done.stderr.strip(), file=sys.stderr)
    return "on the GPU" in done.stderr


def settings_of(text: str) -> dict[str, str]:
    return dict(word.split("=") for word in text.split())


def read_rows(path: Path) -> Rows:
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_rows(path: Path, rows: Rows) -> None:
    partial = path.with_suffix(".partial")
    with open(partial, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    partial.replace(path)


def pyplot() -> Any:
    """Without matplotlib an experiment ends here, with its results saved."""
    if not importlib.util.find_spec("matplotlib"):
        print("For the picture, pip install matplotlib and add --redraw.", file=sys.stderr)
        sys.exit()
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    plt.rcParams["text.parse_math"] = False  # a $ in a name is only a $
    return plt
