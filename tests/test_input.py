"""Flags, position files and nets: read rightly, or refused in one line."""

import json
import struct
import sys

from harness import (
    ROOT,
    azero,
    both_devices,
    cases,
    read_archive,
    refused,
    run,
    scratch,
    solver,
    table,
    tiny_conv_net,
    tiny_net,
    write_archive,
    write_file,
)

CLEAN = "\n".join((ROOT / "data/connect4-late.txt").read_text().splitlines()[:40]) + "\n"
FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "commas": lambda text: text.replace(" ", ", "),
    "semicolons": lambda text: text.replace(" ", ";") + ";;;\n",
    "quoted": lambda text: "".join(
        f'"{line.replace(" ", chr(34) + "," + chr(34))}"\n' for line in text.splitlines()
    ),
    "upper": str.upper,
    "blank": lambda text: "\n" + text.replace("\n", "  \n\n").rstrip(),
    "comments": lambda text: "# made by a test\n" + text.replace("\n", " # note\n"),
    "titles": lambda text: "Late positions\n\nMoves,c1,c2\n" + text,
    "fenced": lambda text: f"```text\n{text}```\n",
    "banner": lambda text: "#####\n#why?\n# NOTE!\n" + text,
    "title": lambda text: "\ufeffMoves,c1,c2\n" + text,
}


def evaluate(text, game="connect4", *flags):
    words = ["eval", "--csv", "--net", tiny_net(game), "--rollouts", 20, *flags, write_file(text)]
    row = table(run(azero(game), *words).stdout)[0]
    return [int(row[key]) for key in ("positions", "net_mistakes", "search_mistakes")]


@cases(*FORMS)
def test_file_as_people_save_it(form):
    assert evaluate(FORMS[form](CLEAN)) == evaluate(CLEAN)
    cells = "a1 b2 | c3 a3\nb2 | a1\n | b2 a1\n"
    assert evaluate(FORMS[form](cells), "tictactoe") == evaluate(cells, "tictactoe")
    assert run(solver(), stdin=FORMS[form](CLEAN)).stdout == CLEAN


def test_mistakes_are_counted_by_result():
    """After 121212 search takes the win in column 1. Scores count by their sign alone."""
    lines = [
        "121212 1 0 0 0 0 0 0",
        "121212 2 18 0 0 0 0 0",
        "121212 0 1 0 0 0 0 0",
        "121212 -9 -1 -1 -1 -1 -1 -1",
        "121212 | 2 3",
        "1 2 1 2 1 2|1",
    ]
    positions, _, mistakes = evaluate("\n".join(lines), "connect4", "--rollouts", 300)
    assert (positions, mistakes) == (6, 2)


@cases(
    ("1111111 0 0 0 0 0 0 0", "line 2: move 7, '1', is illegal"),
    ("1212121 0 0 0 0 0 0 0", "line 2: the game is over"),
    ("128 0 0 0 0 0 0 0", "line 2: '8' is not a move"),
    ("12 0 0 0", "line 2: 3 scores"),
    ("12 -1", "'solve' first"),
    ("12 0 0 0 0 0 0 x", "line 2: 'x' is not a score"),
    ("12 0 0 0 0 0 0 nan", "not a score"),
    ("12 0 0 0 0 0 0 -1000", "marks the illegal moves"),
    ("12 |", "no good move"),
    ("111111 | 1", "illegal"),
    ("4.45E+17 0 0 0 0 0 0 0", "line 2: a spreadsheet has rounded"),
    ("a second title", "line 2"),
    ("1" * 5000, "longer than"),
)
def test_bad_line(line, cause):
    path = write_file("44 0 0 0 0 0 0 0\n" + line)
    refused(azero(), "eval", path, saying=cause)
    refused(azero(), "eval", path, saying=str(path))


def test_bad_files():
    refused(azero(), "eval", write_file(CLEAN.encode("utf-16")), saying="UTF-8")
    refused(azero(), "eval", write_file("# nothing\n"), saying="no positions")
    refused(azero(), "eval", "missing.txt", saying="cannot read missing.txt")
    refused(azero(), "eval", scratch(), saying="cannot read")
    refused(azero(), "arena", "random", "random", "--openings", write_file("4\n9"), saying="line 2")
    refused(solver(), stdin="44\n1111111\n", saying="line 2: move 7 is illegal")
    assert run(solver(), stdin="Moves\nNaN 0\n" + CLEAN, check=False).returncode == 1
    refused(solver(), stdin="1212121", saying="over after move 7")
    refused(solver(), stdin="44 4 5", saying="run together")


def test_a_line_means_one_thing():
    late, *scores = CLEAN.split("\n")[0].split()
    answer = CLEAN.split("\n")[0] + "\n"
    for line in [" ".join(late), ",".join(late) + " | 1", f"{late} 0", f"{late[:9]} {late[9:]}|"]:
        done = run(solver(), stdin=line)
        assert (done.stdout, done.stderr) == (answer, "")
    done = run(solver(), stdin=f"{late} 1")
    assert done.stdout == answer and "not moves" in done.stderr
    refused(solver(), stdin="1 2 1 2 1 2 1 3", saying="over after move 7")
    refused(solver(), stdin=f"{late[:-2]} {late[-2:]}", saying="no score can be")
    refused(solver(), stdin=f"{late} x", saying="'x' is not a score")
    openings = ["arena", "random", "random", "--openings"]
    for line in ["44,1", "4 4", "44 55", f"{late} {' '.join(scores)}"]:
        refused(azero(), *openings, write_file(line), saying="follows the opening")
    scored = "-1000 0 0 0 -1000 0 0 0 1"
    assert evaluate(f"a1 b2 {scored}", "tictactoe") == evaluate(f"a1b2 {scored}", "tictactoe")


@cases("#NAME?", "#N/A", '"#VALUE!",1', "44,#DIV/0!")
def test_a_damaged_cell_is_no_comment(line):
    cause = "line 2: '#"
    path = write_file(f"44\n{line}\n45\n")
    refused(azero(), "arena", "random", "random", "--openings", path, saying=cause)
    refused(azero(), "eval", write_file(f"44 | 4\n{line}\n"), saying=cause)
    refused(solver(), stdin=path.read_text(), saying=cause)


def test_a_file_name_stays_text_in_csv():
    directory = scratch()
    (directory / '=a,"b".txt').write_text(CLEAN)
    done = run(azero(), "eval", "--csv", "--rollouts", 2, '=a,"b".txt', cwd=directory)
    assert table(done.stdout)[0]["file"] == './=a,"b".txt'


@cases(
    ("--restart 1", "from 0 to 0.95"),
    ("--cpuct 1,5", "from 0 to 100"),
    ("--cpuct nan", "from 0 to 100"),
    ("--cpuct 1e99", "from 0 to 100"),
    ("--noise -0.1", "from 0 to 1"),
    ("--rollouts 64x", "whole number from 1 to 65535"),
    ("--rollouts 1.5", "whole number"),
    ("--rollouts=", "whole number"),
    ("--games 0", "from 1 to"),
    ("--width 300", "multiple of 16"),
    ("--search ucb", "regularised|puct"),
    ("--cpuc 1", "--cpuct"),
    ("-seed 1", "--seed"),
    ("--out", "needs a value"),
    ("--out --resume", "needs a value"),
    ("eval --lr 1", "no flag --lr"),
    ("trian", "no command 'trian'"),
    ("train 5", "does not take '5'"),
    ("--minutes 1 --generations 2", "give one"),
    ("arena random", "A B"),
    ("arena random rollouts", "no net 'rollouts'"),
    ("arena random random --games 3", "even"),
    ("perft x", "whole number"),
    ("analyze 1212121", "over"),
    ("eval --net missing", "cannot read missing"),
)
def test_bad_command_line(words, cause):
    directory = scratch()
    refused(azero(), *words.split(), saying=cause, cwd=directory)
    assert not list(directory.iterdir())


@both_devices
def test_too_large_for_memory(device):
    directory = scratch()
    flags = ["--games", 4000000, "--rollouts", 65535]
    refused(azero("connect4", device), *flags, saying="lower --games or --rollouts", cwd=directory)
    refused(
        azero("connect4", device),
        "--games",
        4000000,
        "--window",
        1000,
        saying="bytes",
        cwd=directory,
    )
    assert not list(directory.iterdir())


def test_no_card():
    refused(azero("connect4", "gpu"), env={"CUDA_VISIBLE_DEVICES": ""}, saying="DEVICE=cpu")


@cases(
    "hex20", "hex07", "hex", "gobang4", "gobang5k6", "hex7k3", "reversi7", "go20", "chess", "a;b"
)
def test_unknown_game(game):
    refused(ROOT / "run.sh", game, saying="connect4, tictactoe, gobang5 to gobang19")


def test_help_gives_the_formulas():
    text = run(azero(), "--help").stdout
    assert "trust = cpuct sqrt(N) / (legal moves + N)" in text and "--cpuct 0 to 100" in text
    assert "(1 - noise) p + noise / legal moves" in text and "--noise 0 to 1" in text


def edited_net(data=None, **metadata):
    header, old = read_archive(tiny_net("connect4"))
    header["__metadata__"] = {k: v for k, v in {**header["__metadata__"], **metadata}.items() if v}
    return write_archive(header, old if data is None else data(old))


def test_bad_nets():
    raw = tiny_net("connect4").read_bytes()
    nan = struct.pack("<f", float("nan"))
    for path, cause in [
        (write_file(b""), "too short"),
        (write_file(raw[:100]), "cut short"),
        (write_file(raw[:-1]), "cut short"),
        (write_file(raw + b"x"), "bytes after"),
        (write_file(CLEAN), "does not begin with a header"),
        (write_file(raw[:-5] + bytes([raw[-5] ^ 4]) + raw[-4:]), "corrupt"),
        (tiny_net("tictactoe"), "is for tictactoe, not connect4"),
        (tiny_net("connect4").parent / "state.safetensors", "'azero run'"),
        (edited_net(depth="2000000000"), "claims"),
        (edited_net(width="512"), "should be 512 x 85"),
        (edited_net(version="2"), "update azero"),
        (edited_net(game=None), "no 'game'"),
        (edited_net(lambda data: nan + data[4:], checksum=None), "NaN"),
    ]:
        refused(azero(), "eval", "--net", path, saying=cause)


TO_F16 = [sys.executable, ROOT / "tools/to_f16.py"]


def test_any_text_in_the_metadata_survives_halving():
    half = scratch() / "half"
    run(
        *TO_F16,
        edited_net(checksum=None, **{"fr\u00f6m": 'caf\u00e9 "\\/\t\u20ac\U0001f600'}),
        half,
    )
    header, data = read_archive(half)
    unescaped = json.dumps(header, ensure_ascii=False, indent=1).encode()
    for path in half, write_file(struct.pack("<Q", len(unescaped)) + unescaped + data):
        run(azero(), "analyze", "--rollouts", 1, "--net", path)


def test_a_run_is_found_however_its_header_is_written():
    directory = scratch()
    net = directory / "runs/mine/net.safetensors"
    net.parent.mkdir(parents=True)
    header, data = read_archive(edited_net(checksum=None))
    header["__metadata__"] = {"about": "x" * 3000, **header["__metadata__"]}
    write_archive(header, data).rename(net)
    written = net.stat().st_mtime_ns
    run(*TO_F16, net, net)
    assert net.stat().st_mtime_ns == written
    assert "net: runs/mine" in run(azero(), "analyze", "--rollouts", 1, cwd=directory).stderr


def test_halving_does_not_hide_damage():
    out = scratch()
    refused(*TO_F16, edited_net(lambda data: b"AAAA" + data[4:]), out / "a", saying="corrupt")
    refused(*TO_F16, edited_net(lambda data: data[:-4], checksum=None), out / "a", saying="convert")
    refused(*TO_F16, write_file(CLEAN), out / "a", saying="not a safetensors file")
    assert not list(out.iterdir())


@cases(
    ([], "has tensors"), ([1, 1, 1, 1], "has tensors"), ([1] * 5, "four"), ([1, 1, 2], "disagree")
)
def test_shapes(shape, cause):
    """A whole tensor passes the reader, and only then is it found to be no part of the net."""
    header, data = read_archive(tiny_net("connect4"))
    header["extra"] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + 4]}
    refused(azero(), "eval", "--net", write_archive(header, data + bytes(4)), saying=cause)


@both_devices
@cases("mlp", "conv")
def test_overflow_is_never_silent(device, model):
    """Each weight fits the device's numbers, but the activations do not."""
    scale = 1e15 if device == "cpu" else 3000

    def scaled(data):
        values = struct.unpack(f"<{len(data) // 4}f", data)
        return struct.pack(f"<{len(values)}f", *(v * scale for v in values))

    header, data = read_archive(tiny_conv_net() if model == "conv" else tiny_net("connect4"))
    del header["__metadata__"]["checksum"]
    net = write_archive(header, scaled(data))
    for kernels in ("fastest", "matmul"):
        flags = ["--net", net, "--kernels", kernels]
        done = run(azero("connect4", device), "analyze", *flags, check=False)
        assert done.returncode == 1 and "overflowed" in done.stderr and not done.stdout
