"""The manual keeps up with the program."""

import re

from harness import ROOT, azero, run

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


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
    as_in_the_paper += " reuse window seed rollout out resume global-pools shared-kb"
    departures = (ROOT / "docs/training.md").read_text().split("## Departures")[1]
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
    assert set(re.findall(r"`(\w+)`", tour)) <= set(re.findall(r"\w+", source))
    command = re.search(r"^\./run\.sh (.*)", tour, re.M)[1].split()
    printed = [line.split() for line in run(azero(), *command, cwd=ROOT).stdout.splitlines()]
    rows = re.findall(r"^\| (\d) \| (\S+) \| (\d+) \| (\S+) \| (\S+) \|$", tour, re.M)
    assert len(rows) == 2
    for row in rows:
        (real,) = (line for line in printed if len(line) == 5 and line[0] == row[0])
        assert all(abs(float(a) - float(b)) < 0.006 for a, b in zip(row, real)), (row, real)
