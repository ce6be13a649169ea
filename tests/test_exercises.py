"""Each exercise of the manual applies as written, is small, and does what it says."""

import re

from harness import (
    ROOT,
    TINY,
    cases,
    copy_of_sources,
    make,
    read_archive,
    run,
    scratch,
    slow,
    train,
    weights_of,
    write_archive,
)

EXERCISES = (ROOT / "docs/exercises.md").read_text().split("\n## ")[1:]
NUMBERS = range(1, len(EXERCISES) + 1)


def solution(number):
    """The one file that an exercise changes, and its new text."""
    exercise = EXERCISES[number - 1]
    (name,) = re.findall(r"In\s`(\S+)`:", exercise)
    source = (ROOT / name).read_text()
    changes = re.findall(r"```diff\n(.*?)```", exercise, re.S)
    assert 0 < len(re.findall(r"^[+-]", "".join(changes), re.M)) < 20
    for change in changes:
        lines = change.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return name, source


@cases(*NUMBERS)
def test_it_fits_the_source(number):
    name, source = solution(number)
    assert source != (ROOT / name).read_text()


def built_and_trained(number):
    root = copy_of_sources()
    name, source = solution(number)
    (root / name).write_text(source)
    game = [*re.findall(r"// game: (\w+)", EXERCISES[number - 1]), "connect4"][0]
    make("DEVICE=cpu", "BUILD=build", f"GAME={game}", root=root)
    program, out = root / f"build/cpu/azero-{game}", scratch() / "run"
    assert "keeps the contract" in run(program, "check").stdout
    run(program, *TINY, "--generations", 2, "--out", out)
    return program, out


@slow
@cases(1, 2, 3)
def test_it_trains_another_net(number):
    changed, plain = weights_of(built_and_trained(number)[1]), weights_of(train())
    assert len(changed) == len(plain) and changed != plain


@slow
def test_the_net_sees_threats_and_nothing_else():
    """After 121212, the mover threatens cell 14 (column 1) and the other side cell 15."""
    program, out = built_and_trained(4)
    header, data = read_archive(out / "net.safetensors")
    del header["__metadata__"]["checksum"]
    rows, columns = header["layer.0"]["shape"]

    def blind_to(inputs):
        weights = bytearray(data)
        for at in (4 * (row * columns + i) for row in range(rows) for i in inputs):
            weights[at : at + 4] = bytes(4)
        net = write_archive(header, weights)
        return run(program, "analyze", "121212", "--rollouts", 1, "--net", net).stdout

    mine, theirs = 84 + 14, 126 + 15
    assert blind_to([mine]) != blind_to([]) != blind_to([theirs])
    assert blind_to(set(range(84, 168)) - {mine, theirs}) == blind_to([])


@slow
def test_the_other_board_is_6_by_4():
    """Five stones do not fit in a column, and a row ends at column 6."""
    program, _ = built_and_trained(5)
    assert run(program, "perft", 5).stdout.split() == [str(6**5 - 6)]
    assert run(program, "perft", 1, "3344556").stdout.split() == ["0"]
    assert run(program, "perft", 1, "4455661").stdout.split() == ["6"]
