"""The long tests of the project as a whole: toolchains, installing, and that the tests can fail."""

import shutil
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

from harness import (
    ROOT,
    TINY,
    Skip,
    azero,
    cases,
    copy_of_sources,
    log_of,
    make,
    needs_program,
    refused,
    run,
    scratch,
    slow,
    train,
)

# (file, right, wrong, the test that must notice)
FAULTS = {
    "flipped backup sign": (
        "azero.cu",
        "(seen_by(node.mover, owner, value) - node.value)",
        "(value - node.value)",
        "kernels.self_play cpu connect4 endings --proofs",
    ),
    "unmirrored policy": (
        "azero.cu",
        "map_move(original, symmetry)",
        "original",
        "kernels.finite_differences cpu connect4 mlp",
    ),
    "shared seed": (
        "azero.cu",
        "FOR_MOVES, g,",
        "FOR_MOVES, 0,",
        "kernels.self_play cpu connect4 randomness",
    ),
    "restart from unwritten samples": (
        "azero.cu",
        "(int)MIN(turn + 1, sp.turns)",
        "sp.turns",
        "kernels.formula connect4 restarts",
    ),
    "resigning for the wrong side": (
        "azero.cu",
        "0.5F ? WIN : LOSS",
        "0.5F ? LOSS : WIN",
        "kernels.self_play cpu connect4 resigning",
    ),
    "ignored noise": (
        "azero.cu",
        "n == 0 && search.noise > 0",
        "false",
        "kernels.trees cpu connect4",
    ),
    "dropped gradient term": (
        "nn.h",
        "if (l <= s.depth) p.plus = d_x;",
        "",
        "kernels.finite_differences cpu connect4 mlp",
    ),
    "taps not turned round": (
        "nn.h",
        "taps - 1 - i / inputs / outputs",
        "i / inputs / outputs",
        "kernels.finite_differences cpu connect4 conv",
    ),
    "broken fused kernel": (
        "kernels/mlp.h",
        ".residual = l <= s.depth,",
        ".residual = false,",
        "kernels.rungs cpu 256",
    ),
    "proof without its distance": (
        "azero.cu",
        "proof.plies = MIN(proof.plies + 1, 255);",
        "",
        "kernels.proofs cpu tictactoe 2",
    ),
    "gate that always opens": ("azero.cu", "(run->recipe.gate ? 0.55 : 0.7)", "0", "training.gate"),
}


@slow
@cases(*FAULTS)
def test_a_planted_fault_is_caught(fault):
    name, right, wrong, test = FAULTS[fault]
    root = copy_of_sources()
    source = (root / name).read_text()
    assert source.count(right) == 1
    (root / name).write_text(source.replace(right, wrong))
    done = run(root / "test.sh", test, env={"DEVICE": "cpu", "BUILD": "build"}, check=False)
    assert done.returncode == 1 and "FAILED" in done.stdout and "error:" not in done.stdout, (
        done.stdout
    )


@slow
@cases(
    "gcc -O3 -march=native -fopenmp",
    "gcc -O2",
    "clang -O3 -march=native",
    "gcc -O3 -mavx2 -mfma",
    "gcc -O3 -ffast-math",
)
def test_one_compiler_command(command):
    compiler, *flags = command.split()
    program = scratch() / "azero"
    run(needs_program(compiler), *flags, "-x", "c", ROOT / "azero.cu", "-lm", "-o", program)
    out = scratch() / "run"
    run(program, *TINY, "--generations", 4, "--out", out)
    assert float(log_of(out)[-1]["policy_loss"]) < float(log_of(out)[0]["policy_loss"])
    done = run(program, "--resume", "--out", out, "--generations", 8, "--lr", 1000, check=False)
    assert "diverged" in done.stderr


@slow
@cases(
    ("connect4", 75),
    ("hex13", 80),
    ("go9", 86),
    ("reversi8", 89),
    ("gobang13", 90),
    ("tictactoe", 120),
)
def test_builds_for_a_card_that_is_not_there(game, arch):
    needs_program("nvcc")
    build = scratch()
    make(
        f"GAME={game}",
        "DEVICE=gpu",
        f"ARCH={arch}",
        f"BUILD={build}",
        "NVCCFLAGS=-O3 --use_fast_math -Werror all-warnings",
    )
    program = build / f"sm_{arch}/azero-{game}"
    assert "keeps the contract" in run(program, "check", "--games", 10).stdout
    refused(program, env={"CUDA_VISIBLE_DEVICES": ""}, saying="DEVICE=cpu")


@slow
@cases(
    *(f"gobang{n}" for n in range(5, 14)),
    *(f"hex{n}" for n in range(2, 14)),
    *(f"go{n}" for n in range(2, 10)),
    "gobang15",
    "hex19",
    "go19",
    "gobang4k3",
    "gobang13k13",
    "reversi8",
)
def test_every_size_builds_trains_and_resumes(game):
    out = train("--generations", 1, "--games", 4, "--batchsize", 32, game=game)
    run(azero(game), "--resume", "--out", out, "--generations", 2)
    assert all(float(row["policy_loss"]) > 0 for row in log_of(out)[1:])
    assert "main line" in run(azero(game), "analyze", "--net", out, "--rollouts", 50).stdout


@slow
@cases("archive", "clone")
def test_install(kind):
    place = scratch()
    if kind == "archive":
        copy = copy_of_sources()
        make("dist", root=copy)
        with tarfile.open(next((copy / "dist").iterdir())) as archive:
            archive.extractall(place)
    elif (ROOT / ".git").exists():
        run("git", "clone", ROOT, place / "clone")
    else:
        raise Skip("not a git checkout")
    (source,) = place.iterdir()
    prefix = scratch() / "my prefix"
    make(
        "install",
        f"PREFIX={prefix}",
        "GAMES=connect4 hex7",
        "DEVICE=cpu",
        "BUILD=build",
        root=source,
    )
    shutil.rmtree(source)

    home = scratch()
    assert "(shipped" in run(prefix / "bin/azero-hex7", "play", stdin="d4\n", cwd=home).stderr
    run(prefix / "bin/azero-connect4", *TINY, "--generations", 1, cwd=home)
    assert log_of(home / "runs/connect4-1")[0]["mistakes"]
    done = run(prefix / "bin/azero-connect4", "play", stdin="4\n", cwd=home)
    assert "runs/connect4-1" in done.stderr and "I play" in done.stdout
    line = (ROOT / "data/connect4-late.txt").read_text().splitlines()[0]
    assert run(prefix / "bin/azero-solve", stdin=line).stdout == line + "\n"
    run(
        sys.executable,
        prefix / "bin/azero-sweep",
        "connect4",
        *TINY,
        "--generations",
        1,
        "--seed",
        "1,2",
        "--judge-rollouts",
        2,
    )


@slow
@cases("memcheck", "racecheck")
@cases(
    ("tictactoe", "--games 3 --width 128 --batchsize 70 --reuse 30"),
    ("hex13", "--games 3 --width 512 --batchsize 70 --reuse 30"),
    ("connect4", "--games 8501 --width 256 --batchsize 8501 --reuse 1"),  # full tiles
    ("connect4", "--games 3 --width 48 --batchsize 70 --reuse 30"),  # the matmul rung
    ("hex13", "--games 3 --model conv --width 64 --batchsize 7 --reuse 3"),
    ("connect4", "--games 9 --model conv --width 128 --batchsize 9 --reuse 1"),
    ("connect4", "--games 3 --model conv --width 48 --batchsize 7 --reuse 3"),
)
def test_compute_sanitizer(tool, game, flags):
    """One turn, one training step, a match and the saves."""
    program = azero(game, "gpu")
    flags += " --rollouts 3 --depth 1 --window 1 --minutes 0.00001"
    sanitizer = [needs_program("compute-sanitizer"), "--tool", tool, "--error-exitcode", 9]
    done = run(*sanitizer, program, *flags.split())
    assert "SUMMARY: 0" in done.stdout and "The net is in" in done.stdout


@slow
def test_first_builds_may_start_together():
    def set_up(build):
        make(f"BUILD={build}", build / "share/azero")

    with ThreadPoolExecutor(8) as pool:
        for _ in range(100):
            build = scratch()
            list(pool.map(set_up, [build] * 8))
            assert (build / "share/azero").resolve() == ROOT / "data"
