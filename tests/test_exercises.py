"""Each solution of the lab applies, and passes a check that the unedited source fails."""

import math
import re

from harness import ROOT, cases, copy_of_sources, needs_program, once, run, slow

TASKS = re.split(r"\n## \d\. ", (ROOT / "docs/exercises.md").read_text())[1:]
NUMBERS = range(1, len(TASKS) + 1)


def patch_for(number):
    (patch,) = (ROOT / "docs/solutions").glob(f"{number}-*.patch")
    return patch


@cases(*NUMBERS)
def test_the_solution_applies_and_is_small(number):
    run(needs_program("git"), "apply", "--check", patch_for(number), cwd=ROOT)
    assert 0 < len(re.findall(r"^\+(?!\+)", patch_for(number).read_text(), re.M)) < 15


def values_are_eighths(output):
    values = [8 * float(value) for value in re.findall(r"-> (\d\S+)", output)]
    return len(values) == 10 and all(value == round(value) for value in values)


def follows_uct(output):
    rollouts = re.findall(r"^\d+:  (\d) \(\S+ \+ (\S+)\)", output, re.M)
    columns = sorted(column for column, _ in rollouts[:7])
    return columns == list("1234567") and rollouts[7][1] == f"{0.5 * math.sqrt(math.log(8)):.4f}"


def learns_at_a_high_rate(output):
    (row,) = re.findall(r"^ +2 .*", output, re.M)
    return 1.55 < float(row.split()[4]) < 1.7


VERDICTS = {
    1: values_are_eighths,
    2: follows_uct,
    3: lambda output: "kernels: matmul" in output,
    4: learns_at_a_high_rate,
    5: lambda output: output.split() == [str(2 * 42 + 14), str(3 * 42 + 15)],
    6: lambda output: re.search(r"a3 .* loses in 1", output),
}


def check(number, root):
    """Runs the task's check as the sheet has it. Returns whether it passed, and what it printed."""
    script = re.search(r"\*\*Check\.\*\*.*?```sh\n(.*?)```", TASKS[number - 1], re.S)[1]
    usual = {"DEVICE": "cpu", "BUILD": "build"}
    done = run("sh", "-ec", script, cwd=root, env=usual, check=False)
    output = done.stdout + done.stderr
    return done.returncode == 0 and VERDICTS[number](output), output


@once
def unedited():
    return copy_of_sources()


@slow
@cases(*NUMBERS)
def test_the_check_tells_the_solution_from_none(number):
    root = copy_of_sources()
    run(needs_program("git"), "apply", patch_for(number), cwd=root)
    passed, output = check(number, root)
    assert passed, output
    passed, output = check(number, unedited())
    assert not passed, output
