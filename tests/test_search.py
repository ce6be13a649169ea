"""The search as the commands use it: tactics, proofs, time, and what it shows of itself."""

import functools
import math
import random
import re
import time

from games import tactics
from harness import (
    TINY,
    arena,
    azero,
    both_devices,
    cases,
    make,
    needs_module,
    once,
    refused,
    run,
    scratch,
    slow,
    table,
    tiny_conv_net,
    tiny_net,
    write_file,
)
from test_kernels import search
from test_rules import LINES, boxes_after, boxes_from_the_docs


def analyze(*words, device="cpu", **options):
    return table(run(azero("connect4", device), "analyze", "--csv", *words, **options).stdout)


def visits(rows):
    return sum(int(row["visits"]) for row in rows)


def reply(program, moves, *flags):
    """The move that `play` makes."""
    side = ["second", "first"][len(moves) % 2]
    text = run(program, "play", " ".join(moves) or "-", "--side", side, *flags).stdout
    return re.match(r"I play (\w+)", text)[1]


# Against each the shipped net has a likelier move, which keeps the result but takes longer.
SHORTCUTS = [
    ("47273732", "15", "+1"),
    ("11651552571227477543", "3", "+1"),
    ("4255424", "4", "-4"),
    ("4513463662", "2", "+3"),
    ("235442661355126", "3", "+3"),
    ("266564", "37", "-2"),  # all is lost, but it still blocks one end
]


@both_devices
@cases(*SHORTCUTS)
def test_the_shortest_win_and_the_longest_defence(device, moves, right, proof):
    program = azero("connect4", device)
    first = analyze(moves, device=device)[0]
    assert first["move"] in right and first["proof"] == proof
    words = f"{'wins' if proof[0] == '+' else 'loses'} in {proof[1:]}"
    assert words in run(program, "analyze", moves).stdout
    for seed in (1, 2, 3):
        assert reply(program, moves, "--seed", seed) in right


@both_devices
def test_eval_takes_them_too_but_one_rollout_is_the_net_alone(device):
    exam = write_file("".join(f"{moves} | {' '.join(right)}\n" for moves, right, _ in SHORTCUTS))
    command = [azero("connect4", device), "eval", "--csv", exam]
    assert table(run(*command).stdout)[0]["search_mistakes"] == "0"
    (row,) = table(run(*command, "--rollouts", 1).stdout)
    assert row["search_mistakes"] == row["net_mistakes"] != "0"
    rows = analyze(SHORTCUTS[0][0], "--rollouts", 1, device=device)
    assert all(
        r["proof"] == "" and abs(float(r["policy"]) - float(r["prior"])) < 1e-3 for r in rows
    )


def test_a_win_in_three_takes_three_plies():
    moves = "235442661355126"
    requests = [f"play {'bw'[i % 2]} {move}" for i, move in enumerate(moves)]
    requests += ["genmove w", "genmove b", "genmove w", "final_score"]
    assert run(azero(), "gtp", stdin="\n".join(requests) + "\n").stdout.split()[-1] == "W+"


def assert_no_tactic_is_missed(device, game, count, *flags):
    program = azero(game, device)
    flags = [*flags, *([] if game == "connect4" else ["--net", tiny_net(game)])]
    found = once_tactics(game, count)
    exams = [
        write_file("".join(f"{' '.join(m) or '-'} | {' '.join(good)}\n" for m, good in positions))
        for positions in found.values()
    ]
    rows = table(run(program, "eval", "--csv", *exams, *flags).stdout)
    assert [(int(r["positions"]), r["search_mistakes"]) for r in rows] == [(count, "0")] * 3
    assert any(int(row["net_mistakes"]) for row in rows)
    for moves, good in found["win in one"][:8] + found["only block"][:8]:
        assert reply(program, moves, *flags, "--rollouts", 1) in good, moves


once_tactics = once(tactics)


@cases("tictactoe", "hex3", "reversi6", "go3")
def test_tactics(game):
    assert_no_tactic_is_missed("cpu", game, 20)


@both_devices
@cases("--rollouts 20", "--rollouts 20 --search puct", "--rollouts 20 --search gumbel")
def test_tactics_of_the_shipped_net(device, flags):
    assert_no_tactic_is_missed(device, "connect4", 100, *flags.split())


@slow
@both_devices
@cases(("connect4", 1000), ("gobang13", 8), ("hex13", 8))
def test_many_tactics_and_large_boards(device, game, count):
    azero(game, device)
    assert_no_tactic_is_missed(device, game, count)


@functools.cache
def boxes_worth(moves, colour):
    """100 less the plies that the winner needs, and below 0 if the colour loses."""
    turn, winner = boxes_after(moves)
    if winner is not None:
        return 100 if winner == colour else -100
    worths = [boxes_worth((*moves, line), colour) for line in LINES if line not in moves]
    best = (max if turn == colour else min)(worths)
    return best - 1 if best > 0 else best + 1


def test_extra_turns_against_brute_force():
    program, out = boxes_from_the_docs(), scratch() / "run"
    run(program, *TINY, "--width", 16, "--games", 8, "--generations", 1, "--out", out)
    proofs = set()
    for seed in range(30):
        moves = tuple(random.Random(seed).sample(LINES, 19))
        colour, winner = boxes_after(moves)
        if winner is not None:
            continue
        words = [program, "analyze", " ".join(moves), "--csv", "--net", out, "--rollouts", 200]
        rows = table(run(*words).stdout)
        worths = [boxes_worth((*moves, row["move"]), colour) for row in rows]
        for row, worth in zip(rows, worths):
            if row["proof"]:
                assert (int(row["proof"]) > 0) == (worth > 0)
                assert abs(int(row["proof"])) >= 101 - abs(worth)
                proofs.add(int(row["proof"]))
        # Without proofs, it is the values that must change sides only when the turn does.
        estimated = table(run(*words, "--proofs", 0).stdout)[0]["move"]
        for move in (rows[0]["move"], estimated):
            assert (boxes_worth((*moves, move), colour) > 0) == (max(worths) > 0), moves
    assert {1, 2, 3, -2, -3} <= proofs


@slow
def test_learns_a_game_with_extra_turns():
    root, out = boxes_from_the_docs().parents[2], scratch() / "run"
    make("GAME=boxes", "DEVICE=cpu", "BUILD=fast", root=root)
    program = root / "fast/cpu/azero-boxes"
    recipe = "--games 128 --rollouts 16 --batchsize 256 --depth 2 --generations 40"
    run(program, *recipe.split(), "--out", out)
    assert arena(program, out, "random", "--rollouts", 1)["wins"] > 85


@both_devices
@cases("mlp", "conv")
def test_the_same_result_on_any_number_of_threads(device, model):
    net = ["--net", tiny_conv_net()] if model == "conv" else []
    words = ["4453", "--rollouts", 700, "--noise", 0.25, "--dirichlet", 1, *net]
    first, *others = (analyze(*words, device=device, env={"OMP_NUM_THREADS": n}) for n in "133")
    assert others == [first, first] and visits(first) == 699
    assert analyze(*words, "--seed", 2, device=device) != first


@both_devices
def test_leaves(device):
    def table_at(rollouts, leaves):
        return analyze("44", "--rollouts", rollouts, "--leaves", leaves, device=device)

    assert table_at(64, 1) == table_at(64, 255)  # waves grow only after 64 rollouts
    tables = [table_at(300, leaves) for leaves in (1, 4, 19, 255)]
    assert tables[0] != tables[1] != tables[2] == tables[3]
    assert all(visits(rows) == 299 for rows in tables)


@slow
def test_waves_cost_few_mistakes():
    def mistakes(leaves):
        text = run(azero("connect4", "gpu"), "eval", "--csv", "--leaves", leaves).stdout
        return sum(int(row["search_mistakes"]) for row in table(text))

    assert mistakes(255) <= mistakes(1) + 0.002 * 3000


@both_devices
def test_seconds(device):
    began = time.monotonic()
    rows = analyze("--seconds", 0.3, "--leaves", 1, "--kernels", "plain", device=device)
    assert time.monotonic() - began >= 0.3 and visits(rows) < 65534
    assert visits(analyze("--seconds", 1e-9, device=device)) == 0
    assert visits(analyze("--seconds", 500, "--rollouts", 50, device=device)) == 49
    assert visits(analyze("--seconds", 500, "--net", tiny_net("connect4"), device=device)) == 65534


def test_the_clock_of_gtp():
    """Without the clock the first would take no time, and the second a very long one."""

    def seconds_for(requests, *flags):
        began = time.monotonic()
        text = run(azero(), "gtp", *flags, stdin=requests + "\ngenmove b\n", timeout=60).stdout
        assert re.fullmatch(r"(= \n\n)+= \d\n\n", text)
        return time.monotonic() - began

    assert seconds_for("time_settings 0 1 2", "--leaves", 1) >= 0.4
    seconds_for("time_settings 9000 0 0\ntime_left b 1 0", "--kernels", "plain")
    search("cpu", "clock")


def test_csv_holds_what_the_table_shows():
    text = run(azero(), "analyze", "4255424", "--rollouts", 50).stdout
    shown = re.findall(r"^ +(\d) +(\S+) +(\d+) +(\S+) +(\S+)(?:  loses in (\d+))?$", text, re.M)
    rows = analyze("4255424", "--rollouts", 50)
    assert list(rows[0]) == ["move", "prior", "visits", "value", "policy", "proof"]
    assert [(*row[:5], row[5] and f"-{row[5]}") for row in shown] == [
        tuple(row.values()) for row in rows
    ]
    refused(azero(), "analyze", "--csv", "--trace", saying="leave out")


@both_devices
@cases("parent", "loss")
def test_the_trace_follows_the_selection_rule(device, unvisited):
    """It keeps the root's statistics again, from the leaves' values alone."""
    flags = ["44", "--rollouts", 60, "--cpuct", 2, "--proofs", 0, "--unvisited", unvisited]
    flags += ["--noise", 0.5]
    rows = analyze(*flags, "--leaves", 1, device=device)
    priors = {row["move"]: float(row["prior"]) for row in rows}
    text = run(azero("connect4", device), "analyze", *flags, "--trace").stdout
    lines = re.findall(r"^\d+:(.*)-> (\S+)$", text, re.M)
    assert len(lines) == 60
    everything, below = [float(lines[0][1])], {move: [] for move in priors}
    for path, value in lines[1:]:
        steps = re.findall(r"(\d) \((\S+) \+ (\S+)\)", path)
        default = sum(everything) / len(everything) if unvisited == "parent" else 0
        terms = {
            move: (
                sum(values) / len(values) if values else default,
                2 * priors[move] * math.sqrt(len(everything)) / (1 + len(values)),
            )
            for move, values in below.items()
        }
        move, *shown = steps[0]
        assert math.dist(map(float, shown), terms[move]) < 2e-3
        assert sum(terms[move]) > max(map(sum, terms.values())) - 2e-3
        everything.append(1 - float(value) if len(steps) % 2 else float(value))
        below[move].append(everything[-1])
    assert {row["move"]: int(row["visits"]) for row in rows} == {m: len(below[m]) for m in below}


def test_flags_that_would_do_nothing_are_refused():
    for command in (["eval"], ["analyze"], ["play"], ["gtp"], ["arena", "rollout", "random"]):
        refused(azero(), *command, "--dirichlet", 1, saying="add --noise")
    for command in ("eval", "analyze"):
        refused(azero(), command, "--temperature", 1, saying="needs --search gumbel")
    gumbel = ["44", "--search", "gumbel", "--rollouts", 8]
    assert analyze(*gumbel, "--temperature", 100) != analyze(*gumbel)
    both = ["--opening", 4, "--openings", write_file("44\n")]
    refused(azero(), "arena", "random", "random", *both, saying="give one")


def test_temperature_in_a_match():
    def distinct(temperature):
        net = tiny_net("connect4")
        flags = ["--opening", 0, "--rollouts", 1, "--games", 20, "--temperature", temperature]
        return arena(azero(), net, net, *flags)["distinct_games"]

    assert distinct(0) <= 2 and distinct(1) == 20


@slow
@cases(("connect4", "111111", 7), ("gobang9", "-", 81))
@cases(3, 16, 50, 200)
def test_gumbel_against_mctx(game, moves, actions, simulations):
    """Below the root each move is worth the same however deep it is searched, since the two choose
    differently there. Our rollouts count the root's own evaluation."""
    mctx, jax, np = (needs_module(name) for name in ("mctx", "jax", "numpy"))
    trials, rng = 40, np.random.default_rng(simulations)
    logits = rng.normal(size=(trials, actions)).astype("f")
    q, value = rng.random((trials, actions), "f"), rng.random(trials, "f")
    invalid = np.zeros((trials, actions))
    invalid[:, 0] = game == "connect4"

    def recurrent(_, key, action, worth):
        worth = jax.numpy.where(worth < 0, jax.numpy.asarray(q)[np.arange(trials), action], worth)
        return mctx.RecurrentFnOutput(
            reward=0 * worth, discount=0 * worth + 1, prior_logits=0 * logits, value=worth
        ), worth

    root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=-np.ones(trials, "f"))
    theirs = mctx.gumbel_muzero_policy(
        (), jax.random.key(1), root, recurrent, simulations, invalid_actions=invalid
    )
    gumbel = theirs.search_tree.extra_data.root_gumbel
    numbers = np.stack([logits, q, gumbel], -1).reshape(trials, -1)
    lines = [" ".join(map(str, [simulations + 1, v, *row])) for v, row in zip(value, numbers)]
    text = search("cpu", "gumbel", moves, "--search", "gumbel", game=game, stdin="\n".join(lines))
    ours = np.array([line.split() for line in text.splitlines()], float)
    assert (ours[:, 0] == theirs.action).all()
    assert (ours[:, 1::2] == theirs.search_tree.summary().visit_counts).all()
    assert abs(ours[:, 2::2] - theirs.action_weights).max() < 0.005
