"""What the tests share: building programs once, running them, and small nets to run them with."""

import csv
import functools
import importlib
import io
import json
import os
import shutil
import struct
import subprocess
import tempfile
import threading
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = os.environ.get("BUILD", "build")
SCRATCH = tempfile.TemporaryDirectory(prefix="azero-tests-")
TINY = "--games 24 --rollouts 6 --batchsize 96 --width 128 --depth 1 --window 2".split()
CONV = "--model conv --width 64 --games 4 --rollouts 2 --batchsize 32 --reuse 1".split()
os.environ["OMP_NUM_THREADS"] = "1"  # the tests themselves run side by side

# "sm_75" is the oldest code path, compiled from its PTX for whatever card is here.
MAKE_DEVICE = {
    "cpu": ["DEVICE=cpu"],
    "gpu": ["DEVICE=gpu"],
    "sm_75": ["DEVICE=gpu", "ARCH=75", "CHIP=$(CARD)"],
}


class Skip(Exception):
    pass


def cases(*rows):
    """Runs a test once for each row of arguments; stacked, for every combination."""

    def decorate(test):
        own = [row if isinstance(row, tuple) else (row,) for row in rows]
        test.cases = [a + b for a in own for b in getattr(test, "cases", [()])]
        return test

    return decorate


both_devices = cases("cpu", "gpu")
every_path = cases("cpu", "gpu", "sm_75")


def slow(test):
    """Only for `./test.sh --slow`."""
    test.slow = True
    return test


def once(function):
    """Like functools.cache, but a second thread waits for the first one's result."""
    cached, locks = functools.cache(function), {}

    @functools.wraps(function)
    def wrapper(*args):
        with locks.setdefault(args, threading.Lock()):
            return cached(*args)

    return wrapper


def run(*command, stdin="", cwd=None, env=None, check=True, timeout=900):
    done = subprocess.run(
        [str(word) for word in command],
        input=stdin,
        cwd=cwd or scratch(),
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
    )
    assert not check or done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done


def refused(*command, saying, **options):
    """The command must fail with one line, which holds the words, and print no result."""
    done = run(*command, check=False, **options)
    assert done.returncode == 1, (command, done.returncode, done.stderr)
    assert len(done.stderr.splitlines()) == 1 and saying in done.stderr, (command, done.stderr)
    assert not done.stdout, (command, done.stdout)


def scratch():
    return Path(tempfile.mkdtemp(dir=SCRATCH.name))


def make(*words, root=ROOT):
    return run("make", "-s", "--no-print-directory", "-C", root, *words).stdout.strip()


@once
def has_gpu():
    return os.environ.get("DEVICE") != "cpu" and not make("bin").endswith("cpu")


@once
def built(name, device):
    if device != "cpu" and not has_gpu():
        raise Skip("no GPU")
    variables = [*MAKE_DEVICE[device], f"BUILD={BUILD}"]
    target = f"{make('bin', *variables)}/{name}"
    make(target, *variables)
    return ROOT / target


def azero(game="connect4", device="cpu"):
    return built(f"azero-{game}", device)


@once
def solver():
    make(f"{BUILD}/solve", f"BUILD={BUILD}")
    return ROOT / BUILD / "solve"


def copy_of_sources():
    copy = scratch() / "a copy"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "runs", "dist"))
    return copy


def needs_program(name):
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/games")
    assert path or not os.environ.get("CI"), f"{name} is not installed"
    if not path:
        raise Skip(f"{name} is not installed")
    return path


def needs_full_speed():
    if "-fsanitize" in os.environ.get("CFLAGS", ""):
        raise Skip("a whole run takes minutes under the sanitizers")


def needs_module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        if os.environ.get("CI"):
            raise
        raise Skip(f"{name} is not installed") from None


def train(*flags, game="connect4", device="cpu", env=None):
    """A tiny run, unless the flags say otherwise. Returns its directory."""
    out = scratch() / "run"
    run(azero(game, device), *TINY, "--generations", 2, "--out", out, *flags, env=env)
    return out


@once
def tiny_net(game):
    return train(game=game) / "net.safetensors"


@once
def tiny_conv_net():
    return train(*CONV, "--generations", 1) / "net.safetensors"


@once
def untrained_net(game):
    return train("--lr", 0, "--generations", 1, game=game) / "net.safetensors"


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def log_of(directory):
    return table((directory / "log.csv").read_text())


def arena(program, *words):
    row = table(run(program, "arena", "--csv", *words).stdout)[0]
    return {name: float(value) for name, value in row.items()}


def read_archive(path):
    """A safetensors file as its header and its data."""
    raw = Path(path).read_bytes()
    (length,) = struct.unpack("<Q", raw[:8])
    return json.loads(raw[8 : 8 + length]), raw[8 + length :]


def write_archive(header, data):
    text = json.dumps(header).encode()
    path = scratch() / "net.safetensors"
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def weights_of(directory):
    return read_archive(directory / "net.safetensors")[1]


def write_file(content):
    path = scratch() / "file.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
