"""sweep, and the plots."""

import shutil
import sys

from harness import (
    ROOT,
    TINY,
    azero,
    cases,
    needs_module,
    refused,
    run,
    scratch,
    slow,
    table,
    tiny_net,
)

SWEEP = [sys.executable, ROOT / "tools/sweep.py"]


def sweep(out, *flags, program=None, **options):
    words = [*TINY, "--generations", 1, "--out", out, "--judge-rollouts", 2, *flags]
    return run(*SWEEP, program or azero(), *words, **options)


def rows_of(path):
    return table(path.read_text())


def trained(done):
    return sum(line.startswith("training ") for line in done.stderr.splitlines())


def wrapped_program(extra=""):
    """An installed Connect 4 that is a script, so that a test can change it without compiling."""
    prefix = scratch()
    shutil.copytree(ROOT / "data", prefix / "share/azero", ignore=shutil.ignore_patterns("*.s*"))
    program = prefix / "bin/azero-connect4"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\n{extra}\nexec "{azero()}" "$@"\n')
    program.chmod(0o755)
    return program


def test_bad_values_end_the_sweep():
    refused(*SWEEP, azero(), "--cpuct", "--noise", "0,1", saying="--cpuct needs a value")
    done = sweep(scratch(), "--noise", "7,0", check=False)
    assert done.returncode == 1 and "--noise" in done.stderr.splitlines()[-1] and not done.stdout


def test_finished_cells_are_skipped_and_earlier_tables_kept():
    out = scratch() / "a sweep"
    first = sweep(out, "--cpuct", "0.5,2", "--seed=1", "--global-pools")
    before = rows_of(out / "sweep.csv")
    second = sweep(out, "--cpuct", "2,3", "--seed=1", "--global-pools")
    third = sweep(out, "--cpuct", "2,3", "--seed=1", "--global-pools")
    after = rows_of(out / "sweep.csv")
    assert [trained(first), trained(second), trained(third)] == [2, 1, 0]
    assert [row["cpuct"] for row in before + after] == ["0.5", "2", "2", "3"]
    assert after[0] == before[1] and second.stdout == third.stdout
    assert [rows_of(path) for path in out.glob("sweep-*.csv")] == [before]


def test_seeds_are_averaged_in_a_game_without_positions():
    out = scratch()
    done = sweep(out, "--seed=1,2", program=azero("hex3"))
    a, b = (float(row["score_against_rollout_percent"]) for row in rows_of(out / "sweep.csv"))
    assert float(done.stdout.splitlines()[1].split()[0]) == (a + b) / 2


def test_a_changed_program_is_trained_again():
    out, program = scratch(), wrapped_program()
    original = program.read_text()
    first = sweep(out, program=program)
    program.write_text(original.replace("exec", '[ "$1" = train ] && set -- "$@" --seed 9\nexec'))
    second = sweep(out, program=program)
    assert trained(second) == 1 and second.stdout != first.stdout
    program.write_text(original)
    third = sweep(out, program=program)
    assert trained(third) == 0 and third.stdout == first.stdout


def test_a_program_rebuilt_meanwhile_stops_the_sweep():
    out = scratch()
    done = sweep(out, program=wrapped_program('echo >>"$0"'), check=False)
    assert done.returncode == 1 and "rebuilt" in done.stderr and not list(out.glob("*/*"))


def test_a_diverging_cell_is_a_result():
    out = scratch()
    done = sweep(out, "--lr", "100,0.004")
    diverged, sound = (row["mistakes_percent"] for row in rows_of(out / "sweep.csv"))
    assert diverged == "diverged" and 0 < float(sound) < 100 and "diverged" in done.stdout
    again = sweep(out, "--lr", "100,0.004")
    assert trained(again) == 0 and again.stdout == done.stdout


def test_a_cell_too_short_to_train_is_a_result():
    out = scratch()
    sweep(out, "--reuse", "0.01,4")
    untrained, sound = (row["mistakes_percent"] for row in rows_of(out / "sweep.csv"))
    assert untrained == "untrained" and 0 < float(sound) < 100


@slow
@cases("sweep", "runs")
def test_plots(kind):
    needs_module("matplotlib")
    sources = [tiny_net("connect4").parent, tiny_net("hex3").parent]
    if kind == "sweep":
        sources = [scratch()]
        sweep(sources[0], "--lr", "0.004,100", "--noise", "0,0.5")
    picture = scratch() / "plot.png"
    run(sys.executable, ROOT / "tools/plot.py", *sources, "--out", picture)
    assert picture.read_bytes().startswith(b"\x89PNG")
