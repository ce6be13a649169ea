"""Building: the choice of device and compiler, staying up to date, and the cores and memory."""

import ctypes.util
import os
import re
import sys
from pathlib import Path

from harness import (
    ROOT,
    TINY,
    Skip,
    azero,
    built,
    cases,
    copy_of_sources,
    log_of,
    needs_module,
    needs_program,
    refused,
    run,
    scratch,
    slow,
    weights_of,
)

CUDA_12 = "50 61 70 75 80 86 87 89 90"
CUDA_13 = "75 80 86 87 88 89 90 100 110 103 120 121"  # in nvcc's own order
# Where .ci/run installs the oldest make and CUDA, off the PATH.
OLD_TOOLS = os.environ.get("OLD_TOOLS", ROOT / "build/old")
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
    lines = [f'echo "{card}${{uuid:+, GPU-{i}{i}abcdef}}"' for i, card in enumerate(cards.split())]
    smi = script(scratch() / "nvidia-smi", "\n".join(["case $1 in *uuid*) uuid=1; esac", *lines]))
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
    azero()  # so that it is built
    command = ["env", "DEVICE=cpu", ROOT / "run.sh"]
    assert f"usage: {ROOT}/run.sh connect4 " in run(*command, "--help").stdout
    assert "shipped" in run(*command, "analyze", "--rollouts", 2).stderr


def test_a_windows_checkout_keeps_its_line_ends():
    if not (ROOT / ".gitignore").exists():
        raise Skip("not a git checkout")
    names = ("run.sh", "Makefile", "tools/sweep.py", "data/connect4-late.txt")
    git, origin, clone = needs_program("git"), scratch(), scratch()
    for name in (".gitattributes", *names):
        (origin / name).parent.mkdir(exist_ok=True)
        (origin / name).write_bytes((ROOT / name).read_bytes())
    run(git, "init", cwd=origin)
    run(git, "add", ".", cwd=origin)
    run(git, "-c", "user.name=-", "-c", "user.email=-", "commit", "-m", "-", cwd=origin)
    run(git, "clone", "-c", "core.autocrlf=true", origin, clone)
    for name in names:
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


def test_memory_is_taken_at_the_first_launch():
    if sys.platform != "linux":
        raise Skip("no /proc")
    before, after = map(int, machine("resident").split())
    assert before < 64 << 10 <= after


def test_it_fits_the_stack_that_musl_gives_a_thread():
    limited = ["sh", "-c", 'ulimit -s 128; exec "$@"', "-", azero()]
    assert "main line" in run(*limited, "analyze", "--rollouts", 2).stdout
    assert "The net is in" in run(*limited, *TINY, "--generations", 1).stdout


def headers(*directories):
    return [path for directory in directories for path in sorted(ROOT.glob(f"{directory}/*.h"))]


def source_with(header):
    words = "enum { WORDS = 2 };\n" if header.name == "bits.h" else ""  # its includer chooses
    return f'{words}#include "{header}"\n'


def test_each_header_compiles_alone():
    assert len(headers("support")) > 5 and len(headers("kernels")) > 5
    for header in headers("support", "kernels"):
        flags = ["-fsyntax-only", "-Werror=implicit-function-declaration", "-x", "c", "-"]
        run("cc", *flags, stdin=source_with(header))


@slow
def test_each_header_compiles_alone_for_the_gpu():
    for header in headers("kernels"):
        source = scratch() / "alone.cu"
        source.write_text(source_with(header))
        run(needs_program("nvcc"), "-gencode=arch=compute_90a,code=compute_90a", "--ptx", source)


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


@slow
def test_make_before_4_3():
    make = needs_program(f"{OLD_TOOLS}/bin/make")
    assert "4.2.1" in run(make, "--version").stdout
    done = make_with([path_with("8.6")], "bin", "games", make=make)
    assert done.stdout.startswith("build/sm_86\nconnect4, tictactoe, ") and not done.stderr


@slow
@cases(75, 90)
def test_the_oldest_cuda(arch):
    nvcc, build = needs_program(f"{OLD_TOOLS}/bin/nvcc"), scratch()
    assert "release 12.0" in run(nvcc, "--version").stdout
    flags = f"NVCCFLAGS=-O3 --use_fast_math -I{OLD_TOOLS}/pip/nvidia/curand/include"
    make_with([], "DEVICE=gpu", f"ARCH={arch}", f"NVCC={nvcc}", flags, f"BUILD={build}")
    assert run(build / f"sm_{arch}/azero-connect4", "perft", 3).stdout == f"{7**3}\n"


def assert_it_works(*program):
    """It counts Connect 4's positions, sees a threat, and learns."""
    assert run(*program, "perft", 5).stdout.strip() == str(7**5)
    net = ROOT / "data/connect4.safetensors"
    analysis = run(*program, "analyze", "17273", "--rollouts", 20, "--net", net).stdout
    assert re.search(r"main line\W*4", analysis), analysis
    out = scratch() / "run"
    run(*program, *TINY, "--generations", 4, "--out", out)
    assert float(log_of(out)[-1]["policy_loss"]) < float(log_of(out)[0]["policy_loss"])


@slow
def test_busybox_musl_and_an_older_make():
    """As on Alpine: the shell and its tools are BusyBox's."""
    busybox, tools, root = needs_program("busybox"), scratch(), copy_of_sources()
    for name in set(run(busybox, "--list").stdout.split()) - {"cksum", "install"}:
        (tools / name).symlink_to(busybox)
    # Debian's BusyBox is built without cksum and install.
    for name in ("cksum", "install", "as", "ld", f"{OLD_TOOLS}/bin/make"):
        (tools / Path(name).name).symlink_to(needs_program(name))
    (tools / "cc").symlink_to(needs_program("musl-gcc"))
    # The system's OpenMP belongs to its own C library.
    alpine = [f"PATH={tools}", f"MAKEFLAGS=SHELL={tools}/sh", "OPENMP="]
    alpine.append(f"REALGCC={needs_program('gcc')}")
    run_sh = [*CLEAN, *alpine, "sh", root / "run.sh"]
    assert_it_works(*run_sh)
    assert b"ld-musl" in (root / "build/cpu/azero-connect4").read_bytes()
    refused(*run_sh, "chess", saying="connect4, tictactoe")
    prefix = scratch()
    make_with(alpine, "install", "dist", "GAMES=connect4", f"PREFIX={prefix}", root=root)
    assert "shipped" in run(prefix / "bin/azero-connect4", "analyze", "--rollouts", 2).stderr
    assert "/azero.cu\n" in run("tar", "tzf", *(root / "dist").iterdir()).stdout
    script(tools / "nvidia-smi", "echo 8.6, GPU-1")
    nvcc = mock_nvcc("13.0", CUDA_13)
    assert make_with([*alpine, f"NVCC={nvcc}"], "bin").stdout == "build/sm_86\n"


@slow
def test_arm64():
    qemu, build = needs_program("qemu-aarch64"), scratch()
    make_with([], "DEVICE=cpu", f"BUILD={build}", f"CC={needs_program('aarch64-linux-gnu-gcc')}")
    assert_it_works(qemu, "-L", "/usr/aarch64-linux-gnu", build / "cpu/azero-connect4")


@slow
def test_links_for_macos():
    needs_module("ziglang")
    build, compiler = scratch(), f"{sys.executable} -m ziglang cc -target aarch64-macos"
    tests = [path.stem for path in ROOT.glob("tests/*.c") if path.stem != "fuzz"]
    programs = ["cpu/azero-connect4", "solve", *(f"cpu/test-{name}-connect4" for name in tests)]
    variables = ["DEVICE=cpu", f"BUILD={build}", f"CC={compiler}", "CFLAGS=-O0 -Werror", "OPENMP="]
    make_with([], *variables, *(build / name for name in programs))
    program = (build / programs[0]).read_bytes()
    assert program.startswith(bytes.fromhex("cffaedfe")) and b"_dispatch_apply" in program


# Stands in for Apple's library, with a thread for each call.
DISPATCH = """
#include <pthread.h>
#define DISPATCH_APPLY_AUTO NULL
static void *call(void *work) { ((void (^)(size_t))work)(0); return NULL; }
static void dispatch_apply(size_t calls, void *queue, void (^work)(size_t)) {
    pthread_t threads[8];
    for (size_t i = 0; i < calls; i++) pthread_create(&threads[i], NULL, call, (void *)work);
    for (size_t i = 0; i < calls; i++) pthread_join(threads[i], NULL);
}
"""


@slow
def test_the_closures_of_macos_train_the_same_net_on_any_number_of_cores():
    if not (ctypes.util.find_library("BlocksRuntime") or os.environ.get("CI")):
        raise Skip("libBlocksRuntime is not installed")
    place = scratch()
    script(place / "dispatch/dispatch.h", "").write_text(DISPATCH)
    mock = ["-fblocks", f"-I{place}", "-lBlocksRuntime"]
    program = place / "azero"
    run(needs_program("clang"), "-O2", "-x", "c", ROOT / "azero.cu", *mock, "-lm", "-o", program)
    for threads in ("1", "3"):
        flags = [*TINY, "--generations", 2, "--out", place / threads]
        assert f"({threads} thread" in run(program, *flags, env={"OMP_NUM_THREADS": threads}).stderr
    assert weights_of(place / "1") == weights_of(place / "3")
