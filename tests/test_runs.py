"""A run cannot be lost: kills, signals, resuming, full disks and divergence."""

import os
import random
import shlex
import shutil
import signal
import subprocess
import tempfile
import time

from harness import (
    CONV,
    ROOT,
    TINY,
    azero,
    both_devices,
    cases,
    log_of,
    needs_program,
    once,
    read_archive,
    refused,
    run,
    scratch,
    slow,
    table,
    train,
    untrained_net,
    weights_of,
)

LONG = [*TINY, "--generations", "25"]
signal.signal(signal.SIGINT, signal.default_int_handler)  # or runs might inherit "ignore"
TIMED = ("seconds", "simulations_per_second")


def start(device, out, *flags):
    command = [azero("connect4", device), "--out", out, *map(str, flags)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def wait_for(process, path):
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.001)


@once
def uninterrupted(device):
    out = train(*LONG, device=device)
    return out, float(log_of(out)[-1]["seconds"])


def assert_same_run(out, wanted):
    assert (out / "net.safetensors").read_bytes() == (wanted / "net.safetensors").read_bytes()
    for row, wanted_row in zip(log_of(out), log_of(wanted)):
        assert all(abs(float(row[k]) - float(wanted_row[k])) < 1e-4 for k in row if k not in TIMED)
    assert len(log_of(out)) == len(log_of(wanted))


def kill_and_resume(device, seed, kills):
    wanted, seconds = uninterrupted(device)
    rng = random.Random(seed)
    landed = 0
    while landed < kills:
        out = scratch() / "run"
        flags = LONG
        for _ in range(2):  # the resumed run is killed too
            with start(device, out, *flags) as process:
                wait_for(process, out / "state.safetensors")
                if flags is not LONG:
                    process.stderr.readline()
                time.sleep(rng.uniform(0, 0.5 * seconds))
                process.kill()
            landed += process.returncode == -signal.SIGKILL
            flags = ["--resume"]
        run(azero("connect4", device), "--out", out, "--resume")
        assert_same_run(out, wanted)


@both_devices
def test_kills(device):
    kill_and_resume(device, 1, 5)


@slow
@cases(2, 3)
def test_many_kills(seed):
    kill_and_resume("cpu", seed, 25)


@both_devices
@cases(signal.SIGINT, signal.SIGTERM)
def test_a_signal_saves_and_stops(device, number):
    wanted, _ = uninterrupted(device)
    out = scratch() / "it's a run"
    with start(device, out, *LONG) as process:
        wait_for(process, out / "log.csv")
        while len(log_of(out)) < 2:
            time.sleep(0.001)
        process.send_signal(number)
        said = process.stderr.read()
    assert process.returncode == 128 + number and 2 <= len(log_of(out)) < 25
    assert read_archive(out / "state.safetensors")[0]["log"]["shape"][0] == len(log_of(out))
    run("sh", "-c", said.splitlines()[-1])  # the command that it offers
    assert_same_run(out, wanted)


def notes_of(out):
    return read_archive(out / "net.safetensors")[0]["__metadata__"]


def test_nohup_protects_a_run():
    out = scratch() / "run"
    command = ["nohup", azero(), *TINY, "--generations", "8", "--out", out]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        wait_for(process, out / "log.csv")
        process.send_signal(signal.SIGHUP)
        process.stderr.read()
    assert process.returncode == 0 and len(log_of(out)) == 8


def stop_after_a_generation(out, *flags, game="connect4"):
    rows = len(log_of(out)) if out.exists() else 0
    command = [azero(game), *TINY, "--generations", "100000", "--out", out, *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        wait_for(process, out / "log.csv")
        while len(log_of(out)) <= rows and process.poll() is None:
            time.sleep(0.001)
        process.terminate()
        process.stderr.read()
    assert process.returncode == 128 + signal.SIGTERM


def test_a_finished_net_outlives_a_stopped_extension():
    out = train()
    before = (out / "net.safetensors").read_bytes()
    stop_after_a_generation(out, "--resume")
    assert (out / "net.safetensors").read_bytes() == before
    run(azero(), "--resume", "--out", out, "--generations", len(log_of(out)) + 1)
    assert weights_of(out) not in before and notes_of(out)["finished"] == "yes"
    stages = notes_of(out)["earlier_settings"].split("; ")
    assert "--generations=2 " in stages[0] and stages[0].endswith("until turn 84")
    assert "--generations=100000 " in stages[1] and len(stages) == 2


def test_a_resume_with_nothing_to_do_writes_nothing():
    out = train()
    before = {path: path.stat().st_mtime_ns for path in out.iterdir()}
    assert "finished already" in run(azero(), "--resume", "--out", out).stderr
    assert {path: path.stat().st_mtime_ns for path in out.iterdir()} == before
    weights = weights_of(out)
    (out / "net.safetensors").unlink()
    run(azero(), "--resume", "--out", out)
    assert weights_of(out) == weights and "earlier_settings" not in notes_of(out)


def test_an_unfinished_run_is_named():
    home = scratch()
    stop_after_a_generation(home / "runs/mine", game="hex3")
    refused(azero("hex3"), "play", saying="--resume --out runs/mine", cwd=home)


def test_the_way_back_to_the_shipped_net_is_given():
    home = scratch()
    shutil.copytree(train(), home / "runs/toy")
    said = run(azero(), "analyze", "--rollouts", 1, cwd=home).stderr
    path = shlex.split(said.partition("shipped one, add --net")[2])[0]
    assert os.path.samefile(path, ROOT / "data/connect4.safetensors")


@cases(
    ("--games 1 --batchsize 2048", 1, "did not fill one batch"),
    ("--gate --lr 1e-7 --rollouts 1", 1, "--gate promoted none"),
    ("--lr 0", 0, "untrained"),
    ("--lr 0.5", 1, "the net died"),
)
def test_a_run_that_learnt_nothing_is_not_the_default(flags, status, cause):
    home = scratch()
    for words in [[*TINY, "--generations", 2, *flags.split()], ["--resume"]]:
        done = run(azero(), *words, cwd=home, check=False)
        assert done.returncode == status and cause in done.stderr.splitlines()[-1]
    said = run(azero(), "analyze", "--rollouts", 1, cwd=home).stderr
    assert "(shipped" in said and "runs/connect4-1 is unfinished" in said


def test_the_log_describes_the_net_that_is_saved():
    out = scratch() / "run"
    run(azero(), *TINY, "--gate", "--generations", 3, "--seed", 2, "--out", out, check=False)
    sets = table(run(azero(), "eval", "--csv", "--rollouts", 1, "--net", out).stdout)
    share = sum(int(row["net_mistakes"]) for row in sets) / 3000
    assert abs(float(log_of(out)[-1]["mistakes"]) - share) < 1e-3


def test_the_cause_of_an_unmade_directory_is_named():
    with tempfile.TemporaryDirectory() as home:
        program = shutil.copy(azero(), home)
        os.chmod(home, 0o555)
        nobody = 65534 if os.geteuid() == 0 else None  # root may write anywhere
        done = subprocess.run([program, *TINY], cwd=home, user=nobody, capture_output=True)
    assert done.returncode == 1 and b"Permission denied" in done.stderr


def test_extending_and_changing_flags():
    out = train()
    before = weights_of(out)
    run(azero(), "--resume", "--out", out)
    assert weights_of(out) == before and len(log_of(out)) == 2
    for flag in ["--width=256", "--depth=2", "--games=8", "--window=1", "--seed=5"]:
        refused(azero(), "--resume", "--out", out, flag, saying="cannot change")
    for flag in ["--generations=1", "--minutes=0.00001", "--gate", "--lr=0.5"]:
        refused(azero(), "--resume", "--out", out, flag, saying="to go on, give more")
    assert weights_of(out) == before
    results = set()
    for flag in ["--games=24", "--cpuct=3", "--rollouts=9", "--batchsize=50"]:
        copy = shutil.copytree(out, scratch() / "run")
        run(azero(), "--resume", "--out", copy, "--generations", 3, flag)
        assert flag in read_archive(copy / "net.safetensors")[0]["__metadata__"]["settings"]
        assert log_of(copy)[:2] == log_of(out) and len(log_of(copy)) == 3
        results.add(weights_of(copy))
    assert len(results - {before}) == 4


@cases(("cpu", "gpu"), ("gpu", "cpu"))
def test_a_run_moves_between_devices(first, second):
    out = train("--generations", 6, device=first)
    run(azero("connect4", second), "--resume", "--out", out, "--generations", 7)
    rows = log_of(out)
    assert (
        len(rows) == 7 and abs(float(rows[6]["policy_loss"]) - float(rows[5]["policy_loss"])) < 0.1
    )


def test_nothing_is_overwritten():
    out = train()
    before = weights_of(out)
    refused(azero(), *TINY, "--out", out, saying="already holds a run")
    assert weights_of(out) == before
    refused(azero(), "--resume", "--out", scratch(), saying="no run to resume")
    refused(azero(), "--resume", saying="no connect4 run")
    refused(azero("tictactoe"), "--resume", "--out", out, saying="is for connect4")
    refused(azero(), *TINY, "--out", out / "log.csv/run", saying="cannot make the directory")
    if os.path.isdir("/proc"):
        refused(azero(), *TINY, "--out", "/proc", saying="cannot write")


def test_two_runs_cannot_share_a_directory():
    out = scratch() / "run"
    with start("cpu", out, *TINY, "--generations", 100000) as process:
        try:
            wait_for(process, out / "log.csv")
            refused(azero(), "--resume", "--out", out, saying="another run is using")
        finally:
            process.kill()


def test_a_full_disk_leaves_the_last_state_whole():
    out = train("--generations", 1)
    kilobytes = (out / "state.safetensors").stat().st_size // 1024 + 2  # the window still grows
    limited = [needs_program("bash"), "-c", f'ulimit -f {kilobytes}; exec "$@"', "-", azero()]
    done = run(*limited, "--resume", "--out", out, "--generations", 3, check=False)
    assert done.returncode == 1 and "cannot write" in done.stderr.splitlines()[-1]
    assert sorted(os.listdir(out)) == ["log.csv", "net.safetensors", "state.safetensors"]
    run(azero(), "--resume", "--out", out)
    assert [row["generation"] for row in log_of(out)] == ["1", "2", "3"]


def test_a_corrupt_state_is_refused():
    state = train() / "state.safetensors"
    good = state.read_bytes()
    for bad in [
        good[:-9] + bytes([good[-9] ^ 1]) + good[-8:],
        good.replace(b"--seed=1", b"--seed=2"),
    ]:
        state.write_bytes(bad)
        refused(azero(), "--resume", "--out", state.parent, saying="corrupt")


@both_devices
def test_divergence_keeps_the_last_good_net(device):
    out = train(device=device)
    good = weights_of(out)
    fresh = scratch() / "run"
    done = run(azero("connect4", device), *TINY, "--lr", 1000, "--out", fresh, check=False)
    assert "after generation 0" in done.stderr and notes_of(fresh)["finished"] == "no"
    assert weights_of(fresh) == weights_of(untrained_net("connect4").parent)
    flags = ["--resume", "--out", out, "--generations", 6]
    done = run(azero("connect4", device), *flags, "--lr", 1000, check=False)
    assert done.returncode == 1 and "diverged in generation 3" in done.stderr
    assert weights_of(out) == good
    assert read_archive(out / "net.safetensors")[0]["__metadata__"]["finished"] == "yes"
    run(azero("connect4", device), *flags, "--lr", 0.001)
    assert len(log_of(out)) == 6


@both_devices
def test_files_of_version_1_still_open(device):
    """The expected numbers are NumPy's, from the forward pass in docs/files.md."""
    out = shutil.copytree(ROOT / "tests/version-1", scratch() / "run")
    program = azero("tictactoe", device)
    words = run(program, "analyze", "b2", "--net", out, "--rollouts", 1).stdout.split()
    assert abs(float(words[words.index("value") + 1]) - 0.3318) < 0.002
    assert abs(float(words[words.index("a1") + 1]) - 0.1681) < 0.002
    assert "finished already" in run(program, "--resume", "--out", out).stderr
    done = run(program, "--resume", "--out", out, "--generations", 31)
    assert "--cpuct=1 " in done.stderr and "--restart=0 --resign=0" in done.stderr
    rows = log_of(out)
    assert (
        len(rows) == 31
        and abs(float(rows[30]["policy_loss"]) - float(rows[29]["policy_loss"])) < 0.2
    )


def test_files_of_release_1_1_still_open():
    """The expected numbers are what that release printed, for the same two commands."""
    out = shutil.copytree(ROOT / "tests/release-1.1", scratch() / "run")
    words = run(azero("go3"), "analyze", "b2 a1 pass", "--net", out, "--rollouts", 1).stdout.split()
    for word, wanted in {"value": 0.6222, "pass": 0.4748, "c2": 0.0945, "c3": 0.0561}.items():
        assert abs(float(words[words.index(word) + 1]) - wanted) < 0.001
    assert "finished already" in run(azero("go3"), "--resume", "--out", out).stderr
    run(azero("go3"), "--resume", "--out", out, "--generations", 31)
    before, after = log_of(out)[29:]
    assert (before["games"], before["policy_loss"]) == ("751", "1.11524")
    assert abs(float(after["policy_loss"]) - 1.039) < 0.15
    assert abs(float(after["value_loss"]) - 0.265) < 0.15


@both_devices
def test_a_conv_run_repeats_and_resumes_exactly(device):
    flags = [*TINY, *CONV, "--generations", 40 if device == "gpu" else 12]
    flags += ["--width", 16] if device == "cpu" else []
    wanted = train(*flags, device=device, env={"OMP_NUM_THREADS": "3"})
    out = scratch() / "run"
    with start(device, out, *flags) as process:
        wait_for(process, out / "log.csv")
        while not log_of(out):
            time.sleep(0.001)
        process.terminate()
        process.stderr.read()
    assert process.returncode == 128 + signal.SIGTERM
    run(azero("connect4", device), "--resume", "--out", out)
    assert_same_run(out, wanted)


@both_devices
def test_a_conv_run_that_overflows_is_stopped(device):
    done = run(azero("connect4", device), *TINY, *CONV, "--lr", 1000, check=False)
    assert done.returncode == 1 and "diverged" in done.stderr
