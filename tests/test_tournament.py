"""tournament, --keep, and the log's account of the work done."""

import math
import shutil
import signal
import subprocess
import time

from harness import (
    ROOT,
    arena,
    azero,
    both_devices,
    built,
    log_of,
    once,
    read_archive,
    refused,
    run,
    scratch,
    table,
    tiny_net,
    train,
)


@once
def kept_run():
    return train("--generations", 12, "--keep", 3)


def kept(directory):
    return sorted(int(path.stem[4:]) for path in directory.glob("net-*"))


def tournament(*words, device="cpu", **options):
    return table(run(azero(device=device), "tournament", "--csv", *words, **options).stdout)


def test_the_fit_recovers_known_ratings():
    for row in table(run(built("test-ratings-connect4", "cpu")).stdout):
        if int(row["gap"]) < 1000:
            assert 0.92 < float(row["covered"]) < 0.98, row
            assert abs(float(row["fitted"]) / float(row["true"]) - 1) < 0.03, row
        else:  # nearly all whitewashes, which give only a lower bound
            assert float(row["covered"]) > 0.94, row


def test_kept_nets_are_spread_over_the_run_and_change_nothing():
    out = kept_run()
    assert kept(out) == [4, 8, 12]
    plain = train("--generations", 12) / "net.safetensors"
    assert (out / "net.safetensors").read_bytes() == plain.read_bytes()
    assert read_archive(out / "net-12.safetensors")[1] == read_archive(plain)[1]
    longer = shutil.copytree(out, scratch() / "run")
    run(azero(), "--resume", "--out", longer, "--generations", 15)
    assert kept(longer) == [4, 8, 12, 15]


def test_the_log_counts_positions_and_flop():
    last = log_of(kept_run())[-1]
    positions = 12 * 42 * 24
    forward = len(read_archive(kept_run() / "net.safetensors")[1]) / 4 * 2
    assert int(last["positions"]) == positions
    assert math.isclose(float(last["flop"]), forward * positions * (6 + 3 * 4), rel_tol=0.01)


def test_an_old_runs_log_gains_them():
    out = shutil.copytree(ROOT / "tests/version-1", scratch() / "run")
    run(azero("tictactoe"), "--resume", "--out", out, "--generations", 31)
    rows = log_of(out)
    for key in "positions", "flop":
        each = float(rows[30][key]) - float(rows[29][key])
        for row in rows:
            assert math.isclose(float(row[key]), int(row["generation"]) * each, rel_tol=0.05), row


@both_devices
def test_a_run_stands_for_its_nets_among_any_players(device):
    shipped = ROOT / "data/connect4.safetensors"
    conv = train("--model=conv", "--width=16", "--generations=1", "--games=4", "--batchsize=16")
    engine = f"gtp:'{azero()}' gtp --net '{tiny_net('connect4')}' --rollouts 1"
    players = ["random", kept_run(), conv, "rollout@1", engine, f"{shipped}@4"]
    rows = tournament(*players, "--rollouts", 1, "--games", 8, device=device)
    nets = [f"{kept_run()}/net-{generation}.safetensors" for generation in (4, 8, 12)]
    assert [row["player"] for row in rows] == ["random", *nets, *map(str, players[2:])]
    assert {row["games"] for row in rows} == {"56"} and rows[0]["elo"] == "0"
    assert all(float(r["low"]) <= float(r["elo"]) <= float(r["high"]) for r in rows)
    assert max(rows, key=lambda row: float(row["elo"])) is rows[-1] and float(rows[-1]["low"]) > 0


def test_nets_that_share_trees_play_as_they_do_alone():
    nets = [kept_run() / f"net-{generation}.safetensors" for generation in (4, 8, 12)]
    games = scratch() / "games.txt"
    tournament(*nets, "--rollouts", 8, "--games", 2, "--record", games)
    lines = [line.split("\t") for line in games.read_text().splitlines()]
    assert len({(black, white) for _, black, white in lines}) == len(lines) == 6
    for game, black, white in lines:
        opening, again = scratch() / "opening.txt", scratch() / "again.txt"
        opening.write_text(game[:2])
        flags = ["--openings", opening, "--side=first", "--rollouts=8", "--record", again]
        arena(azero(), black, white, *flags)
        assert again.read_text().split("\t")[0] == game


def test_repeated_games_add_no_evidence():
    words = [kept_run(), "--rollouts", 1, "--opening", 0, "--games"]
    few, many = ([(r["low"], r["high"]) for r in tournament(*words, n)] for n in (2, 40))
    assert few == many


def test_a_stopped_tournament_keeps_its_games():
    games = scratch() / "games.txt"
    words = ["random", "rollout@8", "rollout@16", "--games=1000000", "--csv", "--record", games]
    process = subprocess.Popen(
        [azero(), "tournament", *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    while process.poll() is None and not (games.exists() and games.stat().st_size > 20000):
        time.sleep(0.01)
    process.send_signal(signal.SIGTERM)
    rows = table(process.communicate()[0])
    assert process.returncode == -signal.SIGTERM and len(rows) == 3
    assert int(rows[0]["games"]) + int(rows[0]["unplayed"]) == 2000000
    assert len(games.read_text().splitlines()) >= int(rows[0]["games"]) * 3 / 2 > 0


def test_names_stay_text():
    here, name = scratch(), '=a,"b"@2'
    shutil.copy(tiny_net("connect4"), here / name)
    rows = tournament("random", name, "--games=2", "--rollouts=1", cwd=here)
    assert rows[1]["player"] == f"./{name}"


def test_bad_tournaments_are_refused():
    for words, saying in [
        (["random"], "two players"),
        (["random", "nobody"], "no net 'nobody'"),
        (["random", "rollout@0"], "rollouts from 1"),
        (["random", "random", "--games=3"], "even"),
        (["random"] * 20 + ["--games=4000000"], "lower --games"),
        ([kept_run()] * 200, "at most 512"),
        (["random", "random", "--record=/no/such/file"], "cannot write"),
    ]:
        refused(azero(), "tournament", *words, saying=saying)
