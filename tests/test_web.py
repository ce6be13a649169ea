"""The page, opened from disk in real browsers, and judged by the command line."""

import contextlib
import re
import threading
from urllib.parse import parse_qsl, quote, urlsplit

from harness import (
    BUILD,
    ROOT,
    arena,
    azero,
    cases,
    make,
    needs_module,
    needs_program,
    once,
    run,
    scratch,
    slow,
    solver,
    table,
    tiny_net,
    train,
    write_file,
)
from test_rules import FEINSTEIN

GAMES = ["tictactoe", "connect4", "hex7", "reversi6", "go9"]
GAMES = [game for game in GAMES if (ROOT / f"data/{game}.safetensors").exists()]
MARKUP = "<img src=x onerror=boom()>"
PATIENCE = 120_000  # ms
ONE_BROWSER = threading.Lock()  # training is by the clock, and needs its share of a core


@once
def page_file():
    needs_program("clang")
    return ROOT / make("web", f"BUILD={BUILD}")


@contextlib.contextmanager
def opened(address="", **options):
    """The page in Chromium. It must raise no error, and ask for nothing but itself."""
    playwright = needs_module("playwright.sync_api")
    program, home, troubles = needs_program("chromium"), page_file().as_uri(), []
    with ONE_BROWSER, playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=program).new_page(**options)
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("request", lambda request: troubles.append(request.url))
        page.goto(f"{home}#{address}")
        settle(page)
        yield page
    assert [t for t in troubles if not str(t).startswith((home, "blob:"))] == []


def settle(page):
    page.wait_for_selector("#board[aria-busy=false] svg")


def go_to(page, address):
    page.goto("about:blank")
    page.goto(f"{page_file().as_uri()}#{address}")
    settle(page)


def wait_for_text(page, selector, pattern):
    page.locator(selector).filter(has_text=re.compile(pattern)).wait_for()


def slide(page, name, key):
    page.press(f"input[name={name}]", key)
    settle(page)


def open_net(page, path):
    with page.expect_file_chooser() as chooser:
        page.click("#open")
    chooser.value.set_files(path)


# move -> prior, visits, value, policy. A cell's title has the whole number.
READ_TABLE = """Object.fromEntries([...document.querySelectorAll("#weighed tr")].map((row) =>
    [row.cells[0].textContent, [...row.cells].slice(1, 5).map((cell) => Number(cell.title))]))"""


def agrees_with_analyze(shown, game, moves, *flags):
    rows = table(run(azero(game), "analyze", "--csv", moves, *flags).stdout)
    wanted = {row["move"]: row for row in rows}
    assert len(shown) == min(len(rows), 10) and rows[0]["move"] in shown
    for move, (prior, visits, value, policy) in shown.items():
        row = wanted[move]
        assert abs(prior - float(row["prior"])) < 0.001, (move, shown, rows)
        assert abs(visits - int(row["visits"])) <= 3, (move, shown, rows)  # sums round differently
        assert abs(value - float(row["value"] or value)) < 0.03, (move, shown, rows)
        assert abs(policy - float(row["policy"])) < 0.05, (move, shown, rows)


@slow
def test_the_page_is_one_small_file():
    assert page_file().stat().st_size < 16e6


@slow
@cases("tictactoe", "connect4", "reversi6")
def test_a_whole_game_by_clicking(game):
    with opened(f"game={game}") as page:
        page.click("text=expert")
        while True:
            page.locator("#board[aria-busy=false] .target").or_(
                page.locator("#status", has_text=re.compile("win|draw"))
            ).first.wait_for()
            if not page.locator(".target").count():
                break
            page.locator(".target").first.click()
        moves = page.inner_text("#record")
        assert "azero wins" in page.inner_text("#status")
        assert run(azero(game), "play", moves).stdout.splitlines()[-2] == "I win."
        page.click("#undo")
        wait_for_text(page, "#status", "Your move")
        assert moves.startswith(page.inner_text("#record") + " ")


@slow
def test_touch_and_keyboard_on_a_phone():
    with opened("game=hex7", viewport={"width": 360, "height": 700}, has_touch=True) as page:
        page.tap("[data-move=b6]")
        wait_for_text(page, "#record", r"^b6 \w+$")
        page.tap("#undo")
        wait_for_text(page, "#record", "None")
        for tab in ("learn", "step", "think"):
            page.tap(f"[value={tab}]")
            settle(page)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
        for key in ("ArrowLeft", "ArrowUp", "Enter"):  # from the middle, d4
            page.press("#board", key)
        page.wait_for_url("**moves=c3*")
        page.press("#board", "Backspace")
        page.wait_for_url(lambda url: "moves" not in url)


@slow
def test_its_numbers_are_those_of_analyze():
    openings = {"tictactoe": "a1", "connect4": "4453", "hex7": "b2", "reversi6": "c2", "go9": "e5"}
    with opened() as page:
        for game in GAMES:
            go_to(page, f"game={game}&moves={openings[game]}&tab=think&rollouts=100&noise=0.2")
            flags = ["--rollouts", 100, "--noise", 0.2]
            agrees_with_analyze(page.evaluate(READ_TABLE), game, openings[game], *flags)


@slow
def test_sliders_change_the_search_and_the_address():
    with opened("moves=44&tab=think") as page:
        for name, key, flags in (
            ("cpuct", "End", "--cpuct 5"),
            ("noise", "End", "--cpuct 5 --noise 1"),
            ("rollouts", "ArrowLeft", "--cpuct 5 --noise 1 --rollouts 400"),
        ):
            before = page.evaluate(READ_TABLE)
            slide(page, name, key)
            assert page.evaluate(READ_TABLE) != before
            agrees_with_analyze(page.evaluate(READ_TABLE), "connect4", "44", *flags.split())
        page.click("[value=visits]")
        shown = page.evaluate(READ_TABLE)
        marks = page.locator("#marks text").all_text_contents()
        assert marks == [str(row[1]) for row in shown.values()]
        page.wait_for_url("**show=visits*")
        assert dict(parse_qsl(urlsplit(page.url).fragment))["rollouts"] == "400"
        page.reload()
        settle(page)
        assert page.evaluate(READ_TABLE) == shown


@slow
def test_exact_answers():
    def exact(address):
        go_to(page, f"tab=think&rollouts=1&{address}")  # so that the search proves nothing
        wait_for_text(page, "#solving", "perfect play")
        rows = [row.split() for row in page.locator("#weighed tr").all_inner_texts()]
        return {row[0]: ["loss", "draw", "win"].index(row[-1]) - 1 for row in rows}

    with opened() as page:
        moves = (ROOT / "data/connect4-middle.txt").read_text().split()[0]
        scores = map(int, run(solver(), stdin=moves).stdout.split()[1:])
        wanted = {str(column + 1): s for column, s in enumerate(scores) if s != -1000}
        assert exact(f"moves={moves}") == wanted
        for line in (ROOT / "data/tictactoe-all.txt").read_text().splitlines()[100::700]:
            moves, good = line.split(" | ")
            values = exact(f"game=tictactoe&moves={moves}")
            assert {m for m in values if values[m] == max(values.values())} == set(good.split())
        perfect = FEINSTEIN.split()  # White wins
        assert set(exact(f"game=reversi6&moves={' '.join(perfect[:14])}").values()) == {-1}
        assert exact(f"game=reversi6&moves={' '.join(perfect[:15])}")[perfect[15]] == 1


@slow
def test_steps_are_those_of_trace():
    traced = run(azero(), "analyze", "44", "--trace", "--rollouts", 12, "--cpuct", 2).stdout
    with opened("moves=44&tab=step&cpuct=2") as page:
        for step in range(2, 13):
            page.click("#next")
            line = re.search(f"^{step}:.*", traced, re.M)[0]
            wanted = re.findall(r"(\d) \((\S+) \+ (\S+)\)", line)
            rows = [row.split() for row in page.locator("#choices .chosen").all_inner_texts()]
            assert [row[0] for row in rows] == [move for move, _, _ in wanted]
            for row, (_, q, u) in zip(rows, wanted):
                assert abs(float(row[3]) - float(q)) + abs(float(row[4]) - float(u)) < 0.003
            assert page.locator("#tree [data-node]").count() == step


def train_and_save(page):
    page.click("#train")
    wait_for_text(page, "#progress", r"s\.$")
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path := scratch() / "mine.safetensors")
    return path


@slow
def test_train_save_and_open_again():
    with opened("game=tictactoe&tab=learn&seconds=10&train-cpuct=0.75&train-noise=0.3") as page:
        saved = train_and_save(page)
        assert b"--cpuct=0.75 --noise=0.3 " in saved.read_bytes()
        row = table(run(azero("tictactoe"), "eval", "--csv", "--net", saved).stdout)[0]
        assert row["search_mistakes"] == "0" and int(row["net_mistakes"]) < 160
        plotted = float(page.inner_text("#mistakes b"))
        assert abs(plotted - 100 * int(row["net_mistakes"]) / int(row["positions"])) < 0.1

        page.click("#challenge")
        page.click("[value=think]")
        settle(page)
        trained = page.evaluate(READ_TABLE)
        go_to(page, "game=tictactoe&tab=think")
        assert page.evaluate(READ_TABLE) != trained
        open_net(page, saved)
        wait_for_text(page, "#nets", "mine.safetensors")
        settle(page)
        assert page.evaluate(READ_TABLE) == trained


@slow
def test_connect4_learns_while_the_page_answers():
    with opened("tab=learn&seconds=1800") as page:
        page.click("#train")
        page.click("[value=think]")
        settle(page)
        agrees_with_analyze(page.evaluate(READ_TABLE), "connect4", "-")
        page.click("[value=learn]")
        page.click("text=Stop")
        page.fill("input[name=seconds]", "5")  # its sixth stop, 20 s
        saved = train_and_save(page)
    result = arena(azero(), saved, "random", "--rollouts", 1, "--games", 200)
    assert result["wins"] > 150


@slow
def test_nets_from_the_command_line_and_wrong_files():
    conv = train("--model", "conv", "--width", 16, "--generations", 1) / "net.safetensors"
    whole = tiny_net("connect4").read_bytes()
    marked = scratch() / MARKUP
    marked.write_text("this is no net at all")
    with opened("tab=think&rollouts=1") as page:
        for path, saying in (
            (tiny_net("tictactoe"), "is for tictactoe, not connect4"),
            (write_file(whole[:-9]), "cut short"),
            (write_file(whole[:-4] + b"\0\0\0\0"), "checksum is wrong"),
            (write_file(b""), "too short"),
            (marked, f"cannot read {MARKUP}"),
        ):
            open_net(page, path)
            wait_for_text(page, "#message", re.escape(saying))
        assert not page.locator("img").count() and page.locator("option").count() == 1
        for net, label in ((tiny_net("connect4"), "128×1"), (conv, "conv 16×1")):
            open_net(page, net)
            wait_for_text(page, "#nets", label)
            settle(page)
            shown = page.evaluate(READ_TABLE)
            agrees_with_analyze(shown, "connect4", "-", "--net", net, "--rollouts", 1)


@slow
def test_wrong_addresses():
    with opened() as page:
        for address, saying in (
            ("moves=4444444", "move 7, '4', is illegal"),
            (f"moves={quote(MARKUP)}", "'<img' is not a move"),
            ("moves=" + "4" * 70000, "too long"),
            ("moves=4%00--help", "not plain text"),
            (f"game={quote(MARKUP)}&moves=a1", f"not '{MARKUP}'"),
            ("cpuct=-1", "cpuct is a number from 0 to 5"),
            ("rollouts=1.5", "rollouts is a whole number"),
            ("constructor=%", "no setting 'constructor'"),
        ):
            go_to(page, address)
            assert saying in page.inner_text("#message") and not page.locator("img").count()
            page.click("[data-move='1']")
            wait_for_text(page, "#record", r"^1 \d$")


@slow
def test_firefox():
    driver = needs_module("marionette_driver.marionette")
    wait = needs_module("marionette_driver").Wait
    program, home = needs_program("firefox-esr"), page_file().as_uri()

    def find(selector):
        return browser.find_element("css selector", selector)

    with ONE_BROWSER:
        log = str(scratch() / "firefox.log")
        browser = driver.Marionette(bin=program, headless=True, port=0, gecko_log=log)
        try:
            browser.start_session()
            browser.timeout.implicit = PATIENCE / 1000
            until = wait(browser, PATIENCE / 1000).until
            browser.navigate(f"{home}#moves=44&tab=think")
            until(lambda _: "600" in find("#verdict").text)
            agrees_with_analyze(browser.execute_script(f"return {READ_TABLE}"), "connect4", "44")
            for selector in ("[value=tictactoe]", "[value=play]", "[data-move=a1]"):
                find(selector).click()
            until(lambda _: len(find("#record").text.split()) == 2)
            find("[value=learn]").click()
            find("#train").click()
            until(lambda _: find("#progress").text.endswith("s."))
            assert float(find("#mistakes b").text) < 30
        finally:
            browser.quit(in_app=False, clean=True)
            browser.cleanup()
