"""Building: the choice of device and compiler, staying up to date, and the cores and memory."""

import os
import sys

from harness import (
    ROOT,
    Skip,
    built,
    cases,
    copy_of_sources,
    needs_program,
    run,
    scratch,
    slow,
    tiny_net,
)

CUDA_12 = "50 61 70 75 80 86 87 89 90"
CUDA_13 = "75 80 86 87 88 89 90 100 110 103 120 121"  # in nvcc's own order
# Whatever the tests were started with must not reach these builds.
UNSET = "DEVICE ARCH BUILD CC CFLAGS NVCC CUDA_HOME CUDA_VISIBLE_DEVICES MAKEFLAGS".split()
CLEAN = ["env", *(word for name in UNSET for word in ("-u", name))]


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def mock_nvcc(release, targets):
    return script(
        scratch() / "bin/nvcc",
        f'[ "$1" = --version ] && echo "Cuda compilation tools, release {release}, V{release}.1"\n'
        f"[ \"$1\" = --list-gpu-arch ] && printf 'compute_%s\\n' {targets}\ntrue",
    )


def path_with(cards, nvcc=None):
    """A PATH whose nvidia-smi lists cards of these compute capabilities."""
    lines = [f"echo '{card}, GPU-{i}{i}abcdef-1234'" for i, card in enumerate(cards.split())]
    smi = script(scratch() / "nvidia-smi", "\n".join(lines))
    return f"PATH={smi.parent}:{(nvcc or mock_nvcc('13.0', CUDA_13)).parent}:{os.environ['PATH']}"


def make_with(environment, *words, make="make", root=ROOT, **options):
    return run(*CLEAN, *environment, make, "-s", "-C", root, *words, **options)


def mock_compiler():
    """Its program prints the command that built it."""
    return script(
        scratch() / "cc",
        'all=$*; while [ $# -gt 1 ] && [ "$1" != -o ]; do shift; done\n'
        '[ "${2:-/dev/null}" = /dev/null ] && exit\n'
        'printf \'#!/bin/sh\\necho %s\\n\' "$all" >"$2"; chmod +x "$2"',
    )


@cases(
    ("9.0", "", "sm_90"),
    ("8.6", "", "sm_86"),
    ("", "", "cpu"),
    ("[N/A]", "", "cpu"),
    ("13.0", "", "sm_121"),
    ("6.1 9.0 7.5", "", "sm_90"),
    ("7.5 9.0", "CUDA_VISIBLE_DEVICES=1", "sm_90"),
    ("7.5 9.0", "CUDA_VISIBLE_DEVICES=0", "sm_75"),
    ("7.5 9.0", "CUDA_VISIBLE_DEVICES=0,-1,1", "sm_75"),
    ("9.0 8.0", "CUDA_VISIBLE_DEVICES=GPU-11ab", "sm_80"),
    ("9.0", "CUDA_VISIBLE_DEVICES=MIG-77ab", "sm_90"),
    ("7.5 9.0", "CUDA_VISIBLE_DEVICES=", "cpu"),
    ("7.5 9.0", "CUDA_VISIBLE_DEVICES=2", "cpu"),
    ("8.6", "ARCH=x86_64", "sm_86"),
    ("8.6", "ARCH=75", "sm_75"),
    ("8.6", "DEVICE=", "sm_86"),
    ("8.6", "DEVICE=cpu", "cpu"),
    ("", "DEVICE=gpu", "sm_75"),
)
def test_choice_of_device(cards, variable, wanted):
    done = make_with([path_with(cards), *variable.split()], "bin")
    assert (done.stdout, done.stderr) == (f"build/{wanted}\n", "")


@cases(("6.1", [], "older than a T4"), ("9.0", ["NVCC=absent"], "needs nvcc"))
def test_an_unused_card_is_explained(card, variables, why):
    done = make_with([path_with(card, mock_nvcc("12.0", CUDA_12)), *variables], "bin")
    assert done.stdout == "build/cpu\n" and why in done.stderr and done.stderr.count("\n") == 1


def test_what_nvcc_is_asked_for():
    def gencode(card, nvcc, *words):
        words = ["-n", f"BUILD={scratch()}", f"NVCC={nvcc}", *words]
        command = make_with([path_with(card)], *words).stdout.split()
        return [word.removeprefix("-gencode=arch=") for word in command if "-gencode" in word]

    new, old = mock_nvcc("13.0", CUDA_13), mock_nvcc("12.0", CUDA_12)
    assert gencode("9.0", new) == ["compute_90a,code=sm_90a"]
    assert gencode("9.0", new, "DEVICE=gpu", "ARCH=75", "CHIP=$(CARD)") == ["compute_75,code=sm_90"]
    assert gencode("12.0", old) == ["compute_89,code=sm_89", "compute_89,code=compute_89"]


@cases("broken", "too old")
def test_a_useless_nvcc_on_the_path_is_passed_over(kind):
    bad = script(scratch() / "nvcc", "exit 1") if kind == "broken" else mock_nvcc("11.5", "75 86")
    good = mock_nvcc("13.0", CUDA_13)
    environment = [path_with("8.6", bad), f"CUDA_HOME={good.parent.parent}"]
    plan = make_with(environment, "-n", "install", "GAMES=hex7", f"BUILD={scratch()}").stdout
    assert f"{good} " in plan and str(bad) not in plan and "sm_86/azero-hex7" in plan


def test_changed_flags_rebuild():
    build = scratch()
    fixed = [f"BUILD={build}", "DEVICE=cpu", f"CC={mock_compiler()}", "all", build / "solve"]
    for flags, builds in [("-O0", True), ("-O0", False), ("-O3", True), ("-O0", True)]:
        assert ("building" in make_with([], *fixed, f"CFLAGS={flags}").stderr) == builds
        for program in ("cpu/azero-connect4", "solve"):
            assert run(build / program).stdout.split()[0] == flags


def test_run_sh_through_a_link_with_a_compiler_of_two_words():
    root, link = copy_of_sources(), scratch() / "azero"
    link.symlink_to(os.path.relpath(root / "run.sh", link.parent))
    done = run(*CLEAN, path_with("6.1"), f"CC={mock_compiler()} -m64", link, "HEX7")
    assert done.stdout.startswith("-m64 ") and "-DGAME_hex7" in done.stdout
    assert done.stderr.count("using the CPU") == 1
    moved = root.rename(root.with_name("moved"))
    assert (moved / "build/share/azero").resolve() == (moved / "data").resolve()


def test_run_sh_names_itself_and_finds_the_data():
    if os.environ.get("CFLAGS") or os.environ.get("BUILD"):
        raise Skip("run.sh would rebuild the usual program with other flags")
    tiny_net("connect4")  # so that it is built
    command = ["env", "DEVICE=cpu", ROOT / "run.sh"]
    assert f"usage: {ROOT}/run.sh connect4 " in run(*command, "--help").stdout
    assert "shipped" in run(*command, "analyze", "--rollouts", 2).stderr


def test_a_windows_checkout_keeps_its_line_ends():
    if not (ROOT / ".git").exists():
        raise Skip("not a git checkout")
    clone = scratch()
    run(needs_program("git"), "clone", "-c", "core.autocrlf=true", ROOT, clone)
    for name in ("run.sh", "Makefile", "tools/sweep.py", "data/connect4-late.txt"):
        assert b"\r" not in (clone / name).read_bytes()


def test_skipping_every_test_is_no_success():
    done = run(ROOT / "test.sh", "kernels.forward sm_75", env={"DEVICE": "cpu"}, check=False)
    assert done.returncode == 1 and "0 passed, 0 failed" in done.stdout


def machine(*words, threads=1):
    program = built("test-machine-connect4", "cpu")
    return run(program, *words, env={"OMP_NUM_THREADS": str(threads)}).stdout.strip()


def test_every_block_runs_once():
    assert machine("blocks", threads=3).split() == [str(1000 - b) for b in range(1000)]


def test_a_stalled_team_gives_way_to_one_thread_for_a_while():
    sizes = machine("teams", threads=2)
    if sizes == "no OpenMP":
        raise Skip(sizes)
    assert sizes == "2 1 2"


def test_memory_is_taken_at_once():
    if sys.platform != "linux":
        raise Skip("no /proc")
    assert int(machine("resident")) >= 64 << 10


V1, V2 = "sys/fs/cgroup/memory", "sys/fs/cgroup"


@cases(
    (900 << 10, "0::/job", {f"{V2}/job/memory.max": "max"}),
    (5000, "0::/", {f"{V2}/memory.max": "6000", f"{V2}/memory.stat": "anon 1000\nfile 4000"}),
    (7000, "0::/job/step", {f"{V2}/job/memory.max": "7000", f"{V2}/job/step/memory.max": "max"}),
    (8000, "5:cpu:/\n4:memory:/docker/1\n0::/", {f"{V1}/memory.limit_in_bytes": "8000"}),
    (900 << 10, "4:memory:/", {f"{V1}/memory.limit_in_bytes": "9223372036854771712"}),
)
def test_available_memory(wanted, groups, files):
    root = scratch()
    meminfo = "MemTotal:  2000 kB\nMemFree:  100 kB\nMemAvailable:  900 kB"
    for name, text in {"proc/meminfo": meminfo, "proc/self/cgroup": groups, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    assert int(machine("available", root)) == wanted


def conda_program(name):
    """.ci/run installs old tools in a directory of their own, to keep them off the PATH."""
    return needs_program(f"{os.environ.get('OLD_TOOLS', ROOT / 'build/old')}/bin/{name}")


@slow
def test_make_before_4_3():
    make = conda_program("make")
    assert "4.2.1" in run(make, "--version").stdout
    done = make_with([path_with("8.6")], "bin", "games", make=make)
    assert done.stdout.startswith("build/sm_86\nconnect4, tictactoe, ") and not done.stderr
