"""Games in and out: --sgf, --board, --record, loadsgf and export."""

from harness import (
    arena,
    azero,
    cases,
    needs_module,
    needs_program,
    refused,
    run,
    scratch,
    slow,
    tiny_net,
    write_file,
)

GAMES = "connect4", "tictactoe", "hex3", "reversi6", "go3"


def analysis(game, *words):
    return run(azero(game), "analyze", "--net", tiny_net(game), "--rollouts=1", *words)


def picture(game, *words):
    """The board and the side to move."""
    return analysis(game, *words).stdout.partition(", value")[0]


def stones(game, *words):
    text = picture(game, *words)
    return "".join(c for c in text if c in "XO.")


def gtp(program, *requests):
    replies = run(*program, stdin="\n".join(requests) + "\n").stdout
    return [reply.strip() for reply in replies.split("\n\n")[:-1]]


def engine(game):
    return [azero(game), "gtp", "--net", tiny_net(game), "--rollouts=1"]


@cases(*GAMES)
def test_recorded_games_and_drawn_boards_read_back(game):
    lines, sgf = scratch() / "games.txt", scratch() / "games.SGF"
    for path in lines, sgf:
        score = arena(
            azero(game), "random", "random", "--games=6", "--side=first", "--record", path
        )
    games = [line.partition(" # ") for line in lines.read_text().splitlines()]
    assert sum(note.startswith("B+") for *_, note in games) == score["wins"]
    assert sum(note.startswith("W+") for *_, note in games) == score["losses"]
    assert len(games) == len(sgf.read_text().splitlines()) == 6
    play = [azero(game), "play", "--net", tiny_net(game)]
    for (moves, *_), text in zip(games, sgf.read_text().splitlines()):
        assert run(*play, "--sgf", write_file(text)).stdout == run(*play, moves).stdout
        start = list(moves[:3]) if game == "connect4" else moves.split()[:3]
        drawn = picture(game, *start)
        assert picture(game, "--board", drawn) == drawn
        if game != "go3":
            assert picture(game, "--board", drawn.rpartition("\n")[0]) == drawn


def test_sgf_as_programs_write_it():
    for text, wanted in [
        ("(;SZ[3];B[ba];W[cc])", ".X......OX"),
        ("\ufeffGame 1 (won)\r\n(\r\n;GaMe[1]SiZe[3]C[(;\\]\\\\]\r\n;Black [ba] )", ".X.......O"),
        ("(;GM[1]SZ[3](;B[aa](;W[bb])(;W[cc]))(;B[cc]))(;SZ[9])", "X...O....X"),
        ("(;SZ[3]HA[2]AB[ac][ca])", "..X...X..O"),
        ("(;SZ[3]AB[aa:bb]AW[cc];AE[ab]PL[B])", "XX..X...OX"),
        ("(;SZ[3];B[aa];B[ba];W[tt];B[];W[cc])", "XX......OX"),
        ("(;SZ[3]AB[aa]AW[ba];W[ab])", ".O.O.....X"),
        ("(;SZ[3]" + "(;C[]" * 5000 + ";W[bb]" + ")" * 5001, "....O....X"),
    ]:
        assert stones("go3", "--sgf", write_file(text)) == wanted, text
    for text, wanted in [
        (";B[b1];W[A3];B[resign]", ".X....O..X"),
        (";B[b1];W[swap-pieces]", "...O.....X"),
        (";B[b1];W[swap-sides];W[ca]", ".XO......X"),
        (";AB[a2][b3]AW[a1]PL[W]", "O..X...X.O"),
    ]:
        path = write_file(f"(;AP[HexGui:0.9.GIT]FF[4]GM[11]SZ[3]{text})")
        assert stones("hex3", "--sgf", path) == wanted, text


def test_another_komi_or_rule_set_gets_a_notice():
    usual = analysis("go3", "--sgf", write_file("(;SZ[3]KM[7.50]RU[chinese])")).stderr
    other = analysis("go3", "--sgf", write_file("(;SZ[3]KM[6.5]RU[Japanese])")).stderr
    assert "file's" not in usual and "komi is 6.5" in other and "Japanese" in other


def test_boards_as_people_type_them():
    for text in "x..\r\n.o.\r\n..x\r\n", "X../.O./..X O", "X---O---X white", "b,_,_ _,w,_ _,_,b":
        assert picture("tictactoe", "--board", text) == picture("tictactoe", "a1 b2 c3")
    edax = "--------X-----XX----XO-------------- O; B2:+4;"
    for text in edax, edax.replace("X", "*"):
        assert picture("reversi6", "--board", text) == picture("reversi6", "c2")
    assert stones("tictactoe", "--board", "X../.../... X", "b2") == "X...X....O"


def test_bad_positions_are_refused():
    for game, text, saying in [
        ("go3", "(;GM[11]SZ[3])", "for Hex"),
        ("connect4", "(;SZ[7:6])", "for Go"),
        ("go3", "(;GM[1];B[aa])", "19x19"),
        ("go3", "(;SZ[3];B[aa];W[aa])", "move 2, W[aa], is illegal"),
        ("go3", "(;SZ[3];B[ad])", "illegal"),
        ("go3", "(;SZ[3]AB[aa:dd])", "not on the board"),
        ("go3", "(;SZ[3]AB[aa]AW[ab][ba])", "no liberty"),
        ("go3", "(;SZ[3];B[aa];W[b", "cut short"),
        ("go3", "a1 b2", "not SGF"),
        ("go3", "(;" * 10001, "nest"),
        ("hex3", "(;GM[11]SZ[3];B[a1];W[b1];B[a2];W[b2];B[a3];W[b3])", "over before move 6"),
    ]:
        refused(azero(game), "perft", 1, "--sgf", write_file(text), saying=saying)
    refused(azero("go3"), "perft", 1, "--sgf", "/dev/zero", saying="larger than 16 MB")
    for game, text, saying in [
        ("connect4", "X" + "." * 41, "empty cell below"),
        ("tictactoe", "XXX/OO./... X", "X is to move, but has won"),
        ("tictactoe", "XX./.../...", "whose turn"),
        ("go3", "X../.../...", "whose turn"),
        ("tictactoe", "XX/.../....", "2 cells"),
        ("tictactoe", "X../...", "has 6 cells"),
        ("tictactoe", "X../.Q./...", "'q' is no cell"),
        ("tictactoe", "X../.../.../...", "after its 9 cells"),
    ]:
        refused(azero(game), "perft", 1, "--board", text, saying=saying)


def test_play_adds_its_game_to_the_file():
    path = scratch() / "game.sgf"
    path.write_text("(;C[earlier])")
    play = [azero("tictactoe"), "play", "--net", tiny_net("tictactoe"), "--board", "XX./OO./..."]
    assert "nothing to undo" in run(*play, "--record", path, stdin="undo\nc1\n").stdout
    earlier, game = path.read_text().splitlines()
    assert earlier == "(;C[earlier])" and "RE[B+]" in game
    replies = gtp(engine("tictactoe"), f"loadsgf {write_file(game)}", "showboard")
    assert "".join(c for c in replies[1] if c in "XO.") == "XXXOO...."
    refused(*play, "--record", scratch() / "game.txt", saying="set-up stones")


def test_names_stay_text():
    net, path = scratch() / "a];B[bb]\\\n", scratch() / "games.sgf"
    net.write_bytes(tiny_net("go3").read_bytes())
    arena(azero("go3"), net, "random", "--games=2", "--rollouts=1", "--record", path)
    assert path.read_text().count("\n") == 2 and "a\\];B[bb\\]\\\\ ]" in path.read_text()
    assert gtp(engine("go3"), f"loadsgf {path} 1", "final_status_list alive") == ["=", "="]


def test_loadsgf():
    path = scratch() / "Game.sgf"
    path.write_text("(;SZ[3]KM[0.5]AB[bb];W[aa];B[ba])")
    alive = "final_status_list alive"
    session = [
        (f"LOADSGF {path} 1", "="),
        ("final_score", "= B+8.5"),
        ("undo", "? cannot undo"),
        (f"loadsgf {path}", "="),
        ("undo", "="),
        ("loadsgf /no/such/file", "? cannot load file"),
        (alive, "= b2\na3"),
    ]
    requests, replies = zip(*session)
    assert gtp(engine("go3"), *requests) == list(replies)


@slow
def test_sgf_with_gnugo():
    gnugo = [needs_program("gnugo"), "--mode", "gtp"]
    ours, theirs = scratch() / "ours.sgf", scratch() / "theirs.sgf"
    arena(azero("go7"), "random", "random", "--games=1", "--side=first", "--record", ours)
    lists = ["list_stones black", "list_stones white"]
    _, _, black, white = gtp(gnugo, f"loadsgf {ours} 30", f"printsgf {theirs}", *lists)
    for load in f"loadsgf {ours} 30", f"loadsgf {theirs}":
        _, alive, board = gtp(engine("go7"), load, "final_status_list alive", "showboard")
        assert set(alive.upper().split()) == {*black.split(), *white.split()}
        assert board.count("X") == len(black.split()) - 1 > 0


def test_the_window_loads_in_numpy():
    numpy = needs_module("numpy")
    path = scratch() / "window.npy"
    run(azero("tictactoe"), "export", tiny_net("tictactoe").parent, path)
    window = numpy.load(path)
    mine, yours = window["inputs"][:, :9], window["inputs"][:, 9:]
    assert len(window) == 2 * 9 * 24
    assert set(yours.sum(1, dtype=int) - mine.sum(1, dtype=int)) == {0, 1}
    assert numpy.allclose(window["policy"].sum(1), 1, atol=1e-3)
    assert not (window["policy"] * (mine + yours)).any()
    assert 0 <= window["value"].min() < window["value"].max() <= 1
    refused(azero("tictactoe"), "export", scratch(), "net.safetensors", saying=".npy")
