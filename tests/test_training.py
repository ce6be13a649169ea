"""Whole runs: that they learn, that every flag acts, and that a seed gives the same bytes."""

import array
import math
import platform
import re
import struct
import sys

from harness import (
    ROOT,
    TINY,
    arena,
    azero,
    both_devices,
    cases,
    copy_of_sources,
    every_path,
    log_of,
    needs_full_speed,
    once,
    read_archive,
    run,
    scratch,
    slow,
    table,
    train,
    untrained_net,
    weights_of,
)

CHANGES = {
    "cpuct": 2,
    "noise": 0.5,
    "rollouts": 7,
    "search": "puct",
    "games": 25,
    "generations": 4,
    "width": 256,
    "depth": 2,
    "batchsize": 97,
    "lr": 0.001,
    "decay": 0.5,
    "reuse": 2,
    "window": 1,
    "lambda": 0.5,
    "opening": 2,
    "sampled": 3,
    "gate": 1,
    "seed": 2,
    "restart": 0.3,
    "resign": 0.45,
    "model": "conv",
    "dirichlet": 0.3,
    "temperature": 0.2,
    "explore": 0.5,
    "unvisited": "loss",
    "proofs": 1,
}


@once
def plain_run(device):
    return train("--generations", 3, device=device)


@both_devices
def test_each_flag_changes_the_run(device):
    for flag, value in CHANGES.items():
        changed = scratch() / "run"
        words = [*TINY, "--generations", 3, f"--{flag}={value}", "--out", changed]
        words += ["--width", 16] if flag == "model" else []
        done = run(azero("connect4", device), *words, check=flag != "gate")
        assert not done.returncode or "promoted none" in done.stderr
        assert weights_of(changed) != weights_of(plain_run(device)), flag


def test_no_flag_is_left_out_of_that():
    listed = set(re.findall(r"^  --([a-z-]+)", run(azero(), "train", "--help").stdout, re.M))
    others = {"minutes", "out", "resume", "from", "keep", "kernels", "global-pools", "shared-kb"}
    assert listed - set(CHANGES) == others


@cases(
    ("", "conv"),
    ("--depth 2", "conv"),
    ("--width 16", "conv"),
    ("--width 128", "mlp"),
    ("--width 128 --model conv", "conv"),
    ("--depth 2 --model mlp", "mlp"),
)
def test_only_a_wide_net_changes_the_games_model(flags, model):
    assert f"--model mlp|conv (default {model})" in run(azero("hex13"), *flags.split(), "-h").stdout


@both_devices
def test_same_seed_same_bytes(device):
    again = train("--generations", 3, "--global-pools", device=device, env={"OMP_NUM_THREADS": "3"})
    assert (again / "net.safetensors").read_bytes() == (
        plain_run(device) / "net.safetensors"
    ).read_bytes()


def test_alphagpu_command_line():
    theirs = train("--cpuct", 1.5, "--rollout", 5, "--samples", 20, "--generation", 1)
    ours = train("--cpuct", 1.5, "--rollouts", 5, "--games", 20, "--generations", 1)
    assert weights_of(theirs) == weights_of(ours)


@both_devices
@cases(
    "--rollouts 1",
    "--rollouts 2",
    "--cpuct 0",
    "--noise 1",
    "--games 1",
    "--games 131 --batchsize 1001",
    "--games 1 --batchsize 1 --reuse 1",
    "--search puct --rollouts 1 --cpuct 0",
    "--search gumbel --rollouts 1",
    "--search puct --dirichlet 0.001 --temperature 0.001 --lambda 1 --unvisited loss --proofs 0",
    "--width 16 --kernels plain",
)
def test_extremes(device, flags):
    last = log_of(train(*flags.split(), device=device))[-1]
    assert int(last["games"]) > 0 and 7 <= float(last["game_length"]) <= 42
    assert 0 < float(last["policy_loss"]) < 5 and 0 < float(last["value_loss"]) < 5
    assert 0 <= float(last["policy_entropy"]) <= math.log(7) + 1e-3


def test_minutes():
    rows = log_of(run_in_new_directory(*TINY, "--minutes", 0.02)[0] / "runs/connect4-1")
    assert float(rows[-1]["seconds"]) >= 1.2 and all(float(r["seconds"]) < 1.3 for r in rows[:-2])


def run_in_new_directory(*flags):
    directory = scratch()
    return directory, run(azero(), *flags, cwd=directory)


def test_a_run_says_how_long_it_will_take():
    banner = run(azero(), *TINY, "--minutes", 0.05).stderr
    assert re.findall(r"^expected to take about (.*)", banner, re.M) in (["1 s"], ["2 s"], ["3 s"])


def test_what_a_run_prints_and_leaves():
    directory, done = run_in_new_directory(*TINY, "--generations", 3)
    assert re.match(r"azero connect4 on the CPU.*\n--cpuct=0.5 --noise=0.25 ", done.stderr)
    assert "\033" not in done.stdout + done.stderr and "\r" not in done.stderr
    rows = log_of(directory / "runs/connect4-1")
    assert [row["generation"] for row in rows] == ["1", "2", "3"]
    assert all(math.isfinite(float(value)) for row in rows for value in row.values())
    shown = done.stdout.splitlines()[3].split()
    assert abs(float(shown[4]) - float(rows[2]["policy_loss"])) < 1e-3
    assert "eval --net runs/connect4-1/net.safetensors" in done.stdout

    first = (directory / "runs/connect4-1/net.safetensors").read_bytes()
    run(azero(), *TINY, "--generations", 1, "--seed", 2, cwd=directory)
    assert (directory / "runs/connect4-1/net.safetensors").read_bytes() == first
    assert (
        "runs/connect4-2 (the newest finished run" in run(azero(), "analyze", cwd=directory).stderr
    )


def test_gate_keeps_out_a_net_that_is_no_better():
    """So small a rate changes the weights but none of the moves, and each match is drawn."""
    flags = ["--lr", 1e-7, "--generations", 3, "--games", 64, "--rollouts", 1]
    untrained = weights_of(untrained_net("connect4").parent)
    out = scratch() / "run"
    assert run(azero(), *TINY, *flags, "--gate", "--out", out, check=False).returncode == 1
    assert weights_of(out) == untrained != weights_of(train(*flags))


@every_path
@cases(
    "",
    "--search gumbel --width 48",
    "--search puct --gate --shared-kb 64",
    "--width 512 --depth 1 --shared-kb 99",
)
def test_learns_connect4(device, flags):
    needs_full_speed()
    if device == "cpu":
        flags = flags.replace("512", "128")
    recipe = "--games 192 --rollouts 16 --batchsize 384 --depth 2 --window 4 --generations 16"
    out = train(*recipe.split(), *flags.split(), device=device)
    rows = log_of(out)
    assert float(rows[-1]["elo"]) > 150
    assert float(rows[-1]["value_loss"]) < float(rows[0]["value_loss"])
    players = [out, untrained_net("connect4")]
    # Looking ahead would lend the untrained net its tactics.
    match = ["--rollouts", 8, "--games", 100, "--opening", 4, "--proofs", 0]
    assert arena(azero("connect4", device), *players, *match)["wins"] > 75
    assert arena(azero("connect4", device), *reversed(players), *match)["losses"] > 75


@slow
@every_path
def test_a_conv_net_learns_connect4(device):
    recipe = "--games 128 --rollouts 16 --batchsize 256 --depth 2 --window 4 --generations 20"
    width = 16 if device == "cpu" else 64
    out = train(*recipe.split(), "--lr", 0.01, "--model", "conv", "--width", width, device=device)
    match = ["--rollouts", 8, "--games", 100, "--opening", 4, "--proofs", 0]
    assert arena(azero("connect4", device), out, untrained_net("connect4"), *match)["wins"] > 75


def test_lambda_1_leaves_only_results():
    """Its samples have the layout of every release: 56 bytes, with the target at 28."""
    flags = ["--lambda", 1, "--restart", 0, "--generations", 3, "--window", 3]
    header, data = read_archive(train(*flags, game="tictactoe") / "state.safetensors")
    assert header["window"]["shape"] == [3 * 9 * 24, 56]
    finished = data[header["window"]["data_offsets"][0] :][: 2 * 9 * 24 * 56]
    assert {target for (target,) in struct.iter_unpack("<28xf24x", finished)} == {0, 0.5, 1}


def test_tictactoe_becomes_perfect():
    needs_full_speed()
    out = scratch() / "run"
    run(azero("tictactoe"), "--out", out)
    for net in (out, ROOT / "data/tictactoe.safetensors"):
        row = table(run(azero("tictactoe"), "eval", "--csv", "--net", net).stdout)[0]
        assert (row["positions"], row["search_mistakes"]) == ("3191", "0")
        assert int(row["net_mistakes"]) < 45  # so it is the net that has learnt, not search alone


def test_the_tictactoe_set_is_what_minimax_prints():
    printed = run(sys.executable, ROOT / "tools/tictactoe_set.py").stdout
    assert printed == (ROOT / "data/tictactoe-all.txt").read_text()
    assert "\na1 | b2\n" in printed and "\nb2 | a1 c1 a3 c3\n" in printed  # as the books have it


def test_the_game_from_the_docs():
    listing, section = re.findall(
        r"```c\n(.*?)```", (ROOT / "docs/adding-a-game.md").read_text(), re.S
    )[:2]
    assert len((listing + section).splitlines()) <= 55
    root = copy_of_sources()
    source = (root / "games.h").read_text()
    source = source.replace(
        '#else\n#error "unknown game"', listing + '#else\n#error "unknown game"'
    )
    source = re.sub(r"(// ==== Your game goes here.*\n)", lambda m: m[1] + section, source)
    (root / "games.h").write_text(source)
    script = [root / "run.sh", "domineering"]
    env = {"DEVICE": "cpu"}
    assert "keeps the contract" in run(*script, "check", env=env).stdout
    assert (
        run(*script, "perft", 2, "a1", env=env).stdout
        == run(*script, "perft", 2, "f5", env=env).stdout
    )
    run(
        *script,
        "--games",
        128,
        "--rollouts",
        16,
        "--batchsize",
        256,
        "--depth",
        2,
        "--generations",
        30,
        "--out",
        "my run",
        cwd=root,
        env=env,
    )
    assert (
        arena(root / "build/cpu/azero-domineering", root / "my run", "random", "--rollouts", 1)[
            "wins"
        ]
        > 80
    )
    run(*script, "--resume", "--generations", 31, "--out", "my run", cwd=root, env=env)


NIM = """#elif defined(GAME_nim)
enum { MAX_PLIES = 41, INPUTS = 42 };
typedef struct { int left, ply; } Position;
HOST_DEVICE Position start(void) { return (Position){41, 0}; }
HOST_DEVICE Outcome outcome(Position p) { return p.left ? OPEN : LOSS; }
HOST_DEVICE Bits legal_moves(Position p) { return range(0, MIN(p.left, 3)); }
HOST_DEVICE Position play(Position p, int move) { return (Position){p.left - move - 1, p.ply + 1}; }
HOST_DEVICE bool input(Position p, int i) { return p.left == i; }
static void move_name(Position p, int move, char *name) { sprintf(name, "%d", move + 1); }
static void draw(Position p, FILE *file) { fprintf(file, "%d\\n", p.left); }
"""


def with_nim(rules):
    root = copy_of_sources()
    entry = "#elif defined(GAME_nim)\nenum { ROWS = 1, COLUMNS = 1, MOVES = 3 };\n"
    source = (root / "games.h").read_text()
    source = source.replace('#else\n#error "unknown', entry + '#else\n#error "unknown')
    (root / "games.h").write_text(source.replace("// ==== Your game", rules + "// ==== Your game"))
    return root


@slow
@cases("DRAW", "(p.ply % 2 ? LOSS : WIN)")
def test_a_game_with_one_result_is_not_taken_for_a_dead_net(result):
    root = with_nim(NIM.replace("OPEN : LOSS", f"OPEN : {result}"))
    flags = [*TINY, "--generations", 60, "--out", scratch()]
    run(root / "run.sh", "nim", *flags, env={"DEVICE": "cpu", "BUILD": "build"})
    assert read_archive(flags[-1] / "net.safetensors")[0]["__metadata__"]["finished"] == "yes"


def test_a_game_without_a_board_gets_varied_openings():
    root = with_nim(NIM)
    out = scratch() / "run"
    done = run(root / "run.sh", "nim", *TINY, "--out", out, env={"DEVICE": "cpu", "BUILD": "build"})
    assert "--opening=5 --sampled=5" in done.stderr
    assert arena(root / "build/cpu/azero-nim", out, out, "--rollouts", 1)["distinct_games"] > 80
    # Most units die in so easy a game. On x86, what is left of their momentum must not be denormal.
    header, data = read_archive(out / "state.safetensors")
    momentum = array.array("f", data[slice(*header["momentum.1"]["data_offsets"])])
    assert platform.machine() != "x86_64" or not any(0 < abs(x) < 2**-126 for x in momentum)


def test_a_net_names_the_flags_that_make_it():
    for length in ["--generations=2", "--minutes=0.001"]:
        directory, _ = run_in_new_directory(*TINY, "--cpuct", 0.123456789, length)
        net = directory / "runs/connect4-1/net.safetensors"
        recipe = read_archive(net)[0]["__metadata__"]["settings"]
        again = run_in_new_directory(*recipe.split())[0] / "runs/connect4-1/net.safetensors"
        assert "minutes" in length or again.read_bytes() == net.read_bytes()


def test_a_damaged_run_of_another_game_is_passed_over():
    directory, _ = run_in_new_directory(*TINY, "--generations", 1)
    (directory / "runs/hex7-1").mkdir()
    (directory / "runs/hex7-1/net.safetensors").write_bytes(b"junk")
    assert "runs/connect4-1" in run(azero(), "analyze", cwd=directory).stderr
