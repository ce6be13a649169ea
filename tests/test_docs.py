"""The manual keeps up with the program."""

import json
import re
import sys

from harness import ROOT, TINY, azero, copy_of_sources, needs_module, read_archive, run, slow, train

PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]


def flags_in(text):
    return set(re.findall(r"--[a-z][a-z-]*", text))


def test_every_flag_in_the_docs_exists():
    commands = ["train", "eval", "play", "analyze", "arena", "bench"]
    known = flags_in("".join(run(azero(), command, "--help").stdout for command in commands))
    for script in "tools/sweep.py", "tools/plot.py", "tools/experiment.py", "test.sh":
        known |= flags_in((ROOT / script).read_text())
    for page in PAGES:
        assert flags_in(re.sub(r'"gtp:.*?"', "", page.read_text())) <= known, page


def test_each_part_of_the_recipe_is_the_papers_or_a_listed_departure():
    """A new flag of train fails here until it is put on one side or the other."""
    as_in_the_paper = "games samples generations generation minutes width depth batchsize lr decay"
    as_in_the_paper += " from"  # which, unless given, leaves the first weights random
    as_in_the_paper += " reuse window seed rollout out resume keep kernels global-pools shared-kb"
    section = (ROOT / "docs/training.md").read_text().split("## Departures")[1]
    departures = "".join(re.findall(r"^\|.*", section, re.M))
    recipe = flags_in(run(azero(), "train", "--help").stdout)
    assert recipe - flags_in(departures) == {f"--{name}" for name in as_in_the_paper.split()}


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.M)
                assert anchor in [h.lower().replace(".", "").replace(" ", "-") for h in headings]


def test_the_tour_names_real_code_and_shows_real_numbers():
    tour = (ROOT / "docs/tour.md").read_text()
    source = "".join((ROOT / name).read_text() for name in ("azero.cu", "nn.h", "games.h"))
    named = re.findall(r"`(\w+)`", tour.replace("`analyze`", ""))
    named += " ".join(re.findall(r">([a-z_ ]+)<", picture_of_code())).split()
    assert set(named) <= set(re.findall(r"\w+", source))
    command = re.search(r"^\./run\.sh (analyze .*)", tour, re.M)[1].split()
    printed = run(azero(), *command, "--kernels", "plain", cwd=ROOT).stdout.splitlines()
    rows = re.findall(r"^\| \d \|.*", tour, re.M)
    rollouts = re.findall(r"^\d: .*", tour, re.M)
    assert len(rows) == 2 and len(rollouts) == 5
    for shown, tolerance in [(row, 0.006) for row in rows] + [(line, 0.0002) for line in rollouts]:
        assert any(alike(shown, line, tolerance) for line in printed), shown


def picture_of_code():
    return re.search(r"monospace.*?</g>", (ROOT / "docs/loop.svg").read_text(), re.S)[0]


def alike(one, other, tolerance):
    """Whether two lines hold the same numbers."""
    ours, theirs = (re.findall(r"\d[\d.]*", line) for line in (one, other))
    gaps = [abs(float(a) - float(b)) for a, b in zip(ours, theirs)]
    return len(ours) == len(theirs) and max(gaps) < tolerance


def test_the_papers_command_line_trains():
    (line,) = re.findall(
        r"^\./run\.sh (--search puct .*)", (ROOT / "docs/training.md").read_text(), re.M
    )
    out = train(*line.split(), "--games", 4, "--width", 16, "--generations", 1)
    saved = read_archive(out / "net.safetensors")[0]["__metadata__"]["settings"]
    assert set(re.sub(r" (?!--)", "=", line).split()) <= set(saved.split())


def test_the_notebook_stores_no_outputs_and_has_no_cell_that_fails_quietly():
    for cell in json.loads((ROOT / "docs/azero.ipynb").read_text())["cells"]:
        assert not cell.get("outputs") and not any(line[0] in "!%" for line in cell["source"])


def execute_notebook(directory, more_flags):
    """With tiny runs. The flags come last, so they overrule the notebook's own."""
    needs_module("nbconvert")
    notebook = json.loads((ROOT / "docs/azero.ipynb").read_text())
    more = " ".join([*TINY, "--generations 2", more_flags])
    notebook["cells"][1]["source"].append(
        f'\nTRAIN += " {more}"\nSWEEP += " {more} --judge-rollouts 4"'
    )
    (directory / "azero.ipynb").write_text(json.dumps(notebook))
    words = ["-m", "nbconvert", "--execute", "--to", "notebook", "--stdout", "azero.ipynb"]
    return run(sys.executable, *words, cwd=directory, check=False)


@slow
def test_the_notebook_runs_in_a_checkout_and_a_failing_command_fails_it():
    docs = copy_of_sources() / "docs"
    done = execute_notebook(docs, "")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count('"image/png"') == 2 and "cpuct=2.5" in done.stdout
    done = execute_notebook(docs, "--width 7")
    assert done.returncode != 0 and "RuntimeError" in done.stderr
