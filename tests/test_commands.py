"""play, analyze, bench, and nets in Python's hands."""

import math
import os
import pty
import re
import subprocess
import sys

from harness import (
    CONV,
    ROOT,
    azero,
    both_devices,
    cases,
    needs_module,
    needs_program,
    refused,
    run,
    scratch,
    slow,
    table,
    train,
    untrained_net,
)
from test_rules import FEINSTEIN

# Where .ci/run installs a Python that has PyTorch.
TORCH_PYTHON = os.environ.get("TORCH_PYTHON", ROOT / "build/torch/bin/python")


def play(typed, *words, game="connect4", device="cpu"):
    flags = ["--net", untrained_net(game), "--rollouts", 2]
    return run(azero(game, device), "play", *flags, *words, stdin=typed).stdout


def moves_of(transcript):
    return transcript.splitlines()[-1].removeprefix("Moves: ")


@both_devices
@cases("first", "second")
def test_play_a_whole_game(device, side):
    text = play("1\n2\n3\n4\n5\n6\n7\n" * 30, "--side", side, device=device)
    moves = moves_of(text)
    assert run(azero(), "perft", 1, moves).stdout == "0\n" and "\033" not in text
    person_moved_last = len(moves) % 2 == (side == "first")
    assert (
        text.splitlines()[-2] == ("You win." if person_moved_last else "I win.") or len(moves) == 42
    )
    assert "".join(re.findall(r"I play (\d)", text)) == moves[side == "first" :: 2]


def test_play_with_junk_a_full_column_undo_and_end_of_input():
    text = play("\nbanana\n8\n44\n1\nHINT\n4\r\nundo\n", "111111")
    assert text.count("not a legal move") == 5 and "I would play" in text and "I play" in text
    assert moves_of(text) == "111111"
    assert "nothing to undo" in play("undo\nquit\n4\n", "--side", "second")
    assert len(moves_of(play("quit\n4\n", "--side", "second"))) == 1


@cases(
    ("connect4", "121212", "1"),  # a win, though it could also block
    ("connect4", "12121", "1"),  # a block
    ("connect4", "334455", "[26]"),  # every move wins in the end
    ("hex3", "b1 a1 b2 c3", "[ab]3"),
    ("hex3", "a1 a2 c3 b2 b1", "c[12]"),
)
def test_play_takes_a_win_and_blocks_one(game, moves, wanted):
    plies = len(moves.split()) if " " in moves else len(moves)
    for seed in range(5):
        text = play("", moves, "--side", ["second", "first"][plies % 2], "--seed", seed, game=game)
        assert re.match(f"I play {wanted}\\.", text), text


@cases(
    ("connect4", "4475", " . . . X(O). X"),
    ("connect4", "47", " . . . X . .(O)"),
    ("hex3", "a1 b1", "  1 o X(O). o"),
    ("reversi6", "c2 b4", " 4 .(O)O O . ."),  # and not the stone that it flipped
    ("go3", "a1 a2 c3 b1", " 1 .(O)."),  # nor the one that it took
)
def test_play_marks_the_last_move(game, moves, row):
    board = play("", moves, game=game).split("Your move")[0]
    assert row in board.splitlines() and board.count("(") == board.count(")") == 1


def test_low_levels_overlook_threats_and_high_ones_do_not():
    def blocks(level):
        flags = ["play", "a1 b2 a2", "--level", level]
        texts = [run(azero("tictactoe"), *flags, "--seed", seed).stdout for seed in range(20)]
        return sum(text.startswith("I play a3.") for text in texts)

    assert 2 < blocks(1) < 15 < blocks(3) and blocks(4) == blocks(5) == 20
    refused(azero(), "play", "--level", 1, "--rollouts", 5, saying="--level sets the strength")


def test_play_has_help():
    text = play("help\n", "111111")
    assert "\n  2 3 4 5 6 7\n" in text and "not a legal" not in text and moves_of(text) == "111111"


def test_games_vary():
    flags = ["play", "--side", "second", "--rollouts", 10]
    assert len({moves_of(run(azero(), *flags, stdin="1\n7\n2\n").stdout) for _ in range(60)}) > 1


def test_play_announces_passes_and_marks_legal_moves():
    text = play("e1\nf1\n", FEINSTEIN.split(" pass")[0], game="reversi6")
    assert "You have no move, and pass." in text
    assert play("", game="reversi6").count("*") == 4


@cases(({}, True), ({"NO_COLOR": "1"}, False))
def test_colour_on_a_terminal(env, coloured):
    ours, theirs = pty.openpty()
    env = {**os.environ, "NO_COLOR": "", **env}
    subprocess.run(
        [azero(), "play", "44"],
        input=b"",
        stdout=theirs,
        stderr=theirs,
        env=env,
        cwd=scratch(),
        check=True,
    )
    screen = os.read(ours, 10000)
    os.close(ours)
    os.close(theirs)
    assert (b"\033[1;31mX" in screen) == coloured and (b"\033" in screen) == coloured
    assert b"(shipped" in screen


def analysis(text):
    rows = re.findall(r"^ *(\w+) +([\d.]+) +(\d+) +([\d.-]+) +([\d.]+)(?:  .*)?$", text, re.M)
    return {
        move: (float(prior), int(visits), value, float(policy))
        for move, prior, visits, value, policy in rows
    }


@both_devices
def test_analyze(device):
    dot = scratch() / "tree.dot"
    text = run(
        azero("connect4", device), "analyze", "445566", "--rollouts", 100, "--dot", dot
    ).stdout
    rows = analysis(text)
    assert len(rows) == 7 and sum(row[1] for row in rows.values()) == 99
    assert abs(sum(row[0] for row in rows.values()) - 1) < 1e-3
    assert abs(sum(row[3] for row in rows.values()) - 1) < 1e-3
    best = next(iter(rows))
    assert best in "37" and rows[best][2] == "1.0000" and text.endswith(f"main line: {best}\n")
    assert f'[label=" {best}"' in dot.read_text()


@slow
def test_graphviz_draws_the_tree():
    dot = scratch() / "tree.dot"
    run(azero(), "analyze", "--dot", dot)
    assert run(needs_program("dot"), "-Tsvg", dot).stdout.count('class="node"') > 10


@both_devices
def test_bench_prints_its_measures(device):
    flags = ["--games", 16, "--rollouts", 4, "--width", 128, "--depth", 1, "--batchsize", 64]
    flags += ["--minutes", 0.001]
    rows = {
        r["name"]: float(r["value"])
        for r in table(
            run(azero("connect4", device), "bench", "--csv", "--ceiling", 2, *flags).stdout
        )
    }
    assert {
        "self_play_plain",
        "self_play_matmul",
        "self_play_fused",
        "search_alone",
        "random_playouts",
        "training",
        "one_position_600",
        "one_position_10000",
    } < set(rows)
    flop = 2 * (85 * 128 + 128 * 128 + 128 * 8)
    assert abs(rows["share_of_ceiling"] / (100 * rows["self_play"] * flop / 2e12) - 1) < 1e-3


@slow
@cases("float32", "float16")
def test_nets_in_python(dtype):
    files = needs_module("safetensors.numpy")
    source = ROOT / "data/connect4.safetensors"
    directory = scratch()
    (directory / "data").mkdir()
    with needs_module("safetensors").safe_open(source, "np") as net:
        metadata = net.metadata()
    files.save_file(files.load_file(source), directory / "same.safetensors", metadata)
    del metadata["checksum"]
    converted = {name: w.astype(dtype) for name, w in files.load_file(source).items()}
    files.save_file(converted, directory / "data/connect4.safetensors", metadata)

    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/files.md").read_text(), re.S)[1]
    *priors, value = map(
        float,
        re.findall(r"[\d.]+(?:e-\d+)?", run(sys.executable, "-c", code, cwd=directory).stdout),
    )
    for net in [source, directory / "same.safetensors", directory / "data/connect4.safetensors"]:
        text = run(azero(), "analyze", "445", "--rollouts", 1, "--net", net).stdout
        assert all(abs(analysis(text)[str(c + 1)][0] - priors[c]) < 5e-4 for c in range(7))
        assert abs(float(re.search(r"value ([\d.]+)", text)[1]) - value) < 5e-4


# After b2 a1 pass, White sees its stone, Black's, no ko, the pass, the 8 bits of ply 3, and a 1.
GO5_IN_PYTORCH = """
planes = torch.zeros(13, 5, 5)
planes[0, 4, 0] = planes[1, 3, 1] = planes[3] = planes[4] = planes[5] = planes[12] = 1
out = forward(load_file("go5/net.safetensors"), planes)
print(*out.tolist())
"""


@slow
@both_devices
def test_conv_nets_in_pytorch(device):
    python, directory = needs_program(str(TORCH_PYTHON)), scratch()
    nets = {"hex7": directory / "runs/hex7-1", "go5": directory / "go5"}
    for game, out in nets.items():
        train(
            *CONV,
            "--depth",
            2,
            "--lr",
            0.01,
            "--reuse",
            4,
            "--generations",
            4,
            "--out",
            out,
            game=game,
            device=device,
        )
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/files.md").read_text(), re.S)[1]
    lines = run(python, "-c", code + GO5_IN_PYTORCH, cwd=directory).stdout.splitlines()
    assert len(lines) == 2
    names = {
        "hex7": [f"{x}{y}" for y in range(1, 8) for x in "abcdefg"],
        "go5": [*(f"{x}{y}" for y in "54321" for x in "abcde"), "pass"],
    }
    for game, moves, line in zip(nets, ["d4 c2", "b2 a1 pass"], lines):
        *odds, value = (math.exp(float(word)) for word in line.split())
        text = run(
            azero(game, device), "analyze", moves, "--rollouts", 1, "--net", nets[game]
        ).stdout
        ours = {move: row[0] for move, row in analysis(text).items()}
        theirs = {move: odds[names[game].index(move)] for move in ours}
        assert max(ours.values()) > 1.1 * min(ours.values())
        for move, prior in ours.items():
            assert abs(theirs[move] / sum(theirs.values()) - prior) < 1e-4 + 0.005 * prior
        assert abs(float(re.search(r"value ([\d.]+)", text)[1]) - value / (1 + value)) < 1e-3
