"""Matches: tallies, intervals and outside engines."""

import math
import os
import pty
import random
import re
import select
import shlex
import signal
import subprocess
import sys

from harness import (
    ROOT,
    arena,
    azero,
    both_devices,
    cases,
    needs_program,
    run,
    scratch,
    slow,
    table,
    tiny_net,
    write_file,
)
from test_rules import FEINSTEIN, LINES, boxes_after, boxes_from_the_docs, random_games

WINS = {  # for Black, and for White
    "connect4": ("1 2 1 2 1 2 1", "1 2 1 2 1 2 3 2"),
    "tictactoe": ("a1 b1 a2 b2 a3", "a1 b1 a2 b2 c3 b3"),
    "hex3": ("c1 a1 b2 b1 a3", "a1 a3 b1 b2 c3 c1"),
    "go3": ("b2 pass pass", "pass b2 pass pass"),
    "reversi6": (None, FEINSTEIN),
}

# Runs a command with a signal at its default, though the tests may be in the background.
RESTORE = """import os, signal, sys
signal.signal(int(sys.argv[1]), signal.SIG_DFL)
os.execv(sys.argv[2], sys.argv[2:])"""


def scripted(*scripts):
    return "gtp:" + shlex.join([sys.executable, str(ROOT / "tests/scripted_engine.py"), *scripts])


@cases(*WINS)
def test_a_win_with_each_colour_is_tallied(game):
    black, white = WINS[game]
    if not black:
        black = next(
            " ".join(m for m, _ in plies)
            for winner, plies in random_games(game, 20)
            if winner == "black"
        )
    winner, loser = scripted(black, white), scripted(white, black)
    flags = ["--games", 4, "--opening", 0]
    won, lost = arena(azero(game), winner, loser, *flags), arena(azero(game), loser, winner, *flags)
    assert (won["wins"], won["draws"], won["losses"], won["distinct_games"]) == (4, 0, 0, 2)
    assert (lost["wins"], lost["losses"], lost["elo"]) == (0, 4, -won["elo"])
    assert won["elo_low"] < 0 < won["elo"] < 1000  # finite, and two distinct games prove little


def test_one_side_only():
    black_wins = scripted(WINS["connect4"][0], WINS["connect4"][0])
    for side, wins in ("first", 3), ("second", 0):
        flags = ["--side", side, "--games", 3, "--opening", 0]
        result = arena(azero(), black_wins, black_wins, *flags)
        assert (result["wins"], result["losses"]) == (wins, 3 - wins)
    openings = write_file("1\n12\n121\n")
    result = arena(azero(), black_wins, black_wins, "--side", "first", "--openings", openings)
    assert (result["wins"], result["losses"]) == (3, 0)


def test_draws_and_resignations():
    draw = "a1 b2 c3 b1 b3 a3 c1 c2 a2"
    result = arena(
        azero("tictactoe"),
        scripted(draw, draw),
        scripted(draw, "- resign"),
        "--games",
        2,
        "--opening",
        0,
    )
    assert (result["wins"], result["draws"], result["losses"]) == (1, 1, 0)


@both_devices
def test_a_net_against_itself(device):
    net = tiny_net("connect4")
    result = arena(azero("connect4", device), net, net, "--games", 400, "--rollouts", 8)
    assert result["elo_low"] < 0 < result["elo_high"] and result["distinct_games"] > 300
    # Near 50%, a decisive game has a standard deviation of 695 / 2 Elo, and a draw adds none.
    deviation = 347.4 * math.sqrt(1 - result["draws"] / 400)
    half_width = (result["elo_high"] - result["elo_low"]) / 2
    assert abs(half_width - 1.96 * deviation / math.sqrt(result["distinct_games"])) < 2


def test_a_whitewash_has_no_upper_bound():
    result = arena(
        azero("hex3"), "rollout", "random", "--side", "first", "--opening", 0, "--games", 20
    )
    assert result["wins"] == 20 and result["elo_high"] == math.inf
    # Wilson's lower bound for n wins in n is odds of n to 1.96 squared.
    assert abs(result["elo_low"] - 400 * math.log10(result["distinct_games"] / 1.96**2)) <= 0.5


def test_draws_narrow_the_interval():
    flags = ["--opening", 0, "--rollouts", 2000, "--games", 40]
    result = arena(azero("tictactoe"), "rollout", "rollout", *flags)
    assert result["draws"] == 40
    # At the bound every decisive game is a win, and Wilson's bound on their share applies.
    wins = 1.96**2 / (result["distinct_games"] + 1.96**2)
    assert abs(result["elo_high"] - 400 * math.log10((1 + wins) / (1 - wins))) <= 0.5
    assert result["elo_low"] == -result["elo_high"]


def test_a_side_that_moves_twice_is_tallied():
    for seed in range(4):
        moves = random.Random(seed).sample(LINES, len(LINES))
        winner = next(w for n in range(25) if (w := boxes_after(moves[:n])[1]) is not None)
        engine = scripted(" ".join(moves), " ".join(moves))
        flags = ["--side", "first", "--games", 1, "--opening", 0]
        assert arena(boxes_from_the_docs(), engine, engine, *flags)["losses"] == winner


def test_dead_stones():
    """Black's b2 and b1 own the board but for White's a1, which komi makes enough for White."""
    flags = ["--side", "first", "--games", 1, "--opening", 0]
    white = scripted("", "- a1 - pass - pass - pass")
    cleans = scripted("b2 - b1 - pass/a2 - pass", "")
    assert arena(azero("go3"), cleans, white, *flags)["wins"] == 1
    assert arena(azero("go3"), scripted("b2 - b1 - pass", ""), white, *flags)["losses"] == 1
    cannot_clean = scripted("b2 - b1 - pass", "", "A1")
    done = run(azero("go3"), "arena", cannot_clean, white, *flags, check=False)
    assert done.returncode == 1 and "disputes a loss" in done.stderr and not done.stdout


def test_engines_get_the_protocols_vertices():
    """Black has a1 and a2 at the top left, which GTP calls a3 and a2."""
    engine = scripted("- - - - a1", "")
    flags = ["--side", "first", "--openings", write_file("a1b1a2b2\n")]
    assert arena(azero("tictactoe"), engine, "random", *flags)["wins"] == 1


@cases("die", "hang")
def test_a_failing_engine_leaves_the_score_so_far(failure):
    game = WINS["connect4"][0]
    players = [scripted(game, f"- {failure}"), scripted(game, game)]
    done = run(azero(), "arena", *players, "--opening", 0, "--timeout", 2, "--csv", check=False)
    (row,) = table(done.stdout)
    assert done.returncode == 1 and (row["wins"], row["losses"], row["unplayed"]) == (
        "1",
        "0",
        "99",
    )


def read_soon(descriptor):
    assert select.select([descriptor], [], [], 30)[0]
    return os.read(descriptor, 4096)


@cases(signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
def test_a_stopped_match_prints_its_running_score(number):
    ours, theirs = pty.openpty()
    command = [azero(), "arena", "rollout", "random", "--games", "100000", "--opening", "4"]
    restored = [sys.executable, "-c", RESTORE, str(number.value)]
    match = subprocess.Popen(
        restored + command, stdout=subprocess.PIPE, stderr=theirs, cwd=scratch()
    )
    try:
        screen = b""
        while not (shown := re.search(rb"\+(\d+) =\d+ -\d", screen)):
            screen += read_soon(ours)
        match.send_signal(number)
        text = match.communicate(timeout=30)[0].decode()
    finally:
        match.kill()
        os.close(ours)
        os.close(theirs)
    found = re.search(r"(\d+) wins.* in (\d+) games.*partial, with (\d+) unplayed", text)
    wins, games, unplayed = map(int, found.groups())
    assert match.returncode == -number and wins >= int(shown[1]) and games + unplayed == 100000


def test_no_engine_outlives_a_killed_match():
    """The engine's own child holds standard error, which closes only when all are gone."""
    engine = "gtp:sleep 60 & echo started >&2; wait"
    with subprocess.Popen([azero(), "arena", engine, "random"], stderr=subprocess.PIPE) as match:
        assert read_soon(match.stderr.fileno()) == b"started\n"
        match.kill()
        assert read_soon(match.stderr.fileno()) == b""


def test_identical_games_count_once():
    net = tiny_net("connect4")
    result = arena(azero(), net, net, "--rollouts", 1, "--games", 50, "--opening", 0)
    assert result["distinct_games"] == 2


@both_devices
def test_each_side_has_its_own_settings(device):
    program = azero("connect4", device)
    assert (
        arena(program, "rollout", "rollout", "--rollouts-a", 200, "--rollouts-b", 4, "--games", 40)[
            "wins"
        ]
        > 33
    )
    assert (
        arena(program, "rollout", "rollout", "--rollouts", 200, "--rollouts-a", 4, "--games", 40)[
            "losses"
        ]
        > 33
    )
    assert (
        arena(program, "rollout", "rollout", "--rollouts", 200, "--cpuct-b", 0, "--games", 80)[
            "wins"
        ]
        > 48
    )


def test_nets_of_different_shapes():
    result = arena(
        azero(),
        ROOT / "data/connect4.safetensors",
        tiny_net("connect4"),
        "--rollouts",
        4,
        "--games",
        20,
    )
    assert result["wins"] > 16


def test_a_file_of_openings():
    """In each the player to move wins at once, so every pair is shared."""
    openings = write_file("Openings\r\n121212\r\n\r\n4;4;5;5;6;6\r\n1232321\r\n")
    result = arena(azero(), "rollout", "rollout", "--openings", openings)
    assert (result["wins"], result["losses"], result["distinct_games"]) == (3, 3, 6)


@cases(("die", "died"), ("hang", "did not answer"), ("8", "played '8', which is illegal"))
def test_a_bad_engine(move, complaint):
    flags = ["--opening", 0, "--timeout", 3]
    done = run(azero(), "arena", scripted(move, move), "random", *flags, check=False)
    assert done.returncode == 1 and complaint in done.stderr.splitlines()[-1]


def test_a_program_that_is_no_engine():
    for command, complaint in [("no-such-engine", "never started"), ("yes", "endless")]:
        done = run(azero(), "arena", f"gtp:{command}", "random", check=False)
        assert done.returncode == 1 and complaint in done.stderr.splitlines()[-1]


@cases("connect4", "hex3", "reversi6", "go3")
def test_against_our_own_gtp(game):
    engine = "gtp:" + shlex.join(
        [str(azero(game)), "gtp", "--net", str(tiny_net(game)), "--rollouts", "300"]
    )
    result = arena(azero(game), engine, "random", "--games", 20, "--opening", 0)
    assert result["wins"] + result["draws"] + result["losses"] == 20 and result["wins"] > 12


@slow
def test_against_gnugo():
    engine = f"gtp:{needs_program('gnugo')} --mode gtp --level 1 --seed 1"
    assert arena(azero("go7"), engine, "random", "--games", 10)["wins"] == 10


@slow
def test_against_rhino():
    engine = f"gtp:{needs_program('gtp-rhino')} --mid=2 --end=6 --win=6"
    assert arena(azero("reversi8"), engine, "random", "--games", 20)["wins"] >= 15
