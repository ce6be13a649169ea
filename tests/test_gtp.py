"""The gtp command, against version 2 of the protocol."""

import random
import re

from harness import azero, cases, needs_program, refused, run, scratch, slow, tiny_net
from test_rules import FEINSTEIN, GO_COLUMNS


def gtp(game, *requests):
    text = run(
        azero(game),
        "gtp",
        "--net",
        tiny_net(game),
        "--rollouts",
        50,
        stdin="\n".join(requests) + "\n",
    ).stdout
    assert text.endswith("\n\n")
    return text[:-2].split("\n\n")


def test_gtp_for_hex():
    dialogue = [
        ("protocol_version", "= 2"),
        ("7 name # a comment\r", "=7 azero"),
        ("\nknown_command genmove", "= true"),
        ("known_command fly", "= false"),
        ("8 fly", "?8 unknown command"),
        ("hexgui-analyze_commands", "= "),
        ("boardsize 3 4", "? unacceptable size"),
        ("play b a1", "= "),
        ("boardsize 3 3", "= "),
        ("undo", "? cannot undo"),
        ("play B C1", "= "),
        ("play w swap-pieces", "? illegal move"),
        ("play w c1", "? illegal move"),
        ("play b c1", "? illegal move"),
        ("play red a1", "? syntax error"),
        ("play\twhite a1", "= "),
        ("play b b2", "= "),
        ("play w b3", "= "),
        ("genmove b", "= a3"),
        ("final_score", "= B+"),
        ("genmove w", "= resign"),
        ("reg_genmove b", "= pass"),
        ("play w c3", "? illegal move"),
        ("undo", "= "),
        ("GENMOVE black", "= a3"),
        ("quit", "= "),
    ]
    assert gtp("hex3", *(request for request, _ in dialogue), "name") == [
        reply for _, reply in dialogue
    ]


@cases(True, False)
def test_gtp_for_reversi_with_and_without_passes(send_pass):
    requests = [
        f"play {'bw'[i % 2]} {m}"
        for i, m in enumerate(FEINSTEIN.split())
        if send_pass or m != "pass"
    ]
    assert gtp("reversi6", *requests, "final_score") == ["= "] * len(requests) + ["= W+"]


def test_gtp_for_go():
    replies = gtp("go3", "komi x", "komi 6.5", "play b a1", "play b b2", "final_score", "showboard")
    assert [reply[0] for reply in replies] == list("?=====") and replies[4] == "= B+2.5"
    assert replies[5].splitlines()[-1] == " 1 X . ."


def test_gtp_undo_after_the_end():
    moves = ["play b b2", "play w a1", "play b pass", "play w pass", "genmove b", "play w pass"]
    replies = gtp("go3", *moves, *["undo"] * 4, "showboard")
    assert replies[4] == "= pass" and replies[-1].splitlines()[-1] == " 1 O . ."


def converse(game, *dialogue):
    replies = gtp(game, *(request for request, _ in dialogue))
    assert len(replies) == len(dialogue)
    for (request, wanted), reply in zip(dialogue, replies):
        assert re.fullmatch(wanted, reply, re.S), (request, reply)


def stones(board):
    return "".join(re.findall(r"[XO.]", board))


def plays(moves):
    return [(f"play {move}", "= ") for move in moves.split(", ")]


@cases(
    ("hex3", "w b1, w c1, b a2, b a3", ".OOX..X.."),
    ("tictactoe", "w b1, w c1, b a2, b a3", "X..X...OO"),
    ("go3", "w b1, w c1, b a2, b a3", "X..X...OO"),
    ("go3", "w a1, b a2, b b1", "...X...X."),  # a capture
    ("go3", "w pass, b b2", "....X...."),
    ("go3", "b pass, w pass, w b2", "....O...."),
    ("connect4", "w 1, w 1, b 7", "." * 28 + "O......O.....X"),
)
def test_either_colour_may_move(game, moves, wanted):
    requests = [request for request, _ in plays(moves)]
    replies = gtp(game, *requests, "showboard", *["undo"] * len(requests), "showboard", "undo")
    assert replies[: len(requests)] == ["= "] * len(requests)
    assert stones(replies[len(requests)]) == wanted
    assert set(stones(replies[-2])) == {"."} and replies[-1] == "? cannot undo"


def test_search_from_stones_that_were_set_up():
    converse("hex3", *plays("w a2, w b2"), ("genmove w", "= c[12]"), ("final_score", r"= W\+"))
    converse("tictactoe", *plays("b a1, b a2"), ("reg_genmove w", "= a3"), ("genmove b", "= a3"))


def test_moving_twice_implies_no_pass():
    """White, who is behind, plays on: Black's pass is only the first."""
    converse("go3", *plays("b b2, b pass, b pass"), ("play w a1", "= "))
    assert gtp("go3", "play b a1", "play b pass", "genmove w")[-1] != "= pass"


def test_go_ends_only_when_the_controller_says():
    moves = ["play b a1", "play w pass", "play b pass", "play w a2", "play w b1"]
    moves += ["play b pass", "play w c3"]
    filling = [f"play b {c}{r}" for c in "abc" for r in "123" if (c, r) != ("c", "3")]
    assert set(gtp("go3", *moves)) == {"= "}
    # Each side in turn fills the board and is captured, for far more than 18 moves.
    taking = ["play w c3"] + [m.replace(" b ", " w ") for m in filling[1:]] + ["play b a1"]
    alternating = []
    for request in filling + taking:
        alternating += [f"play {'w' if ' b ' in request else 'b'} pass", request]
    replies = gtp("go3", *alternating, "showboard")
    assert set(replies[:-1]) == {"= "} and stones(replies[-1]) == "......X.."


def test_a_draw_is_not_resigned():
    converse(
        "tictactoe",
        *plays("b a1, b c3, b b3, b c1, b a2, w b2, w b1, w a3, w c2"),
        ("final_score", "= 0"),
        ("genmove w", "= pass"),
        ("play b pass", "= "),
    )
    draw = plays("b a1, w b2, b c3, w b1, b b3, w a3, b c1, w c2, b a2")
    converse("tictactoe", *draw, ("genmove w", "= pass"))


def test_gobang_has_the_protocols_vertices():
    converse(
        "gobang9",
        ("play b i1", r"\? illegal move"),
        *plays("b j1, b j2, b j3, b j4"),
        ("showboard", r"= \n +a b c d e f g h j\n 9 .*\n 1( \.){8} X"),
        ("genmove b", "= j5"),
    )


def test_time_status_and_odd_characters():
    wrong = r"\? syntax error"
    converse(
        "go3",
        ("time_settings 300 0 0", "= "),
        ("5 time_left b 60 0", "=5 "),
        ("time_settings 300 0", wrong),
        ("time_settings 300 -1 0", wrong),
        ("time_left red 60 0", wrong),
        ("boardsize three", wrong),
        ("komi inf", wrong),
        ("na\0m\x7fe\x01", "= azero"),
        *plays("b a1, b b1, w c3"),
        ("final_status_list dead", "= "),
        ("final_status_list alive", "= b1 a1\nc3"),
        ("final_status_list asleep", wrong),
        ("reg_genmove w", "= (..|pass)"),
        ("final_status_list alive", "= b1 a1\nc3"),
    )


def test_sgf_is_refused_with_advice():
    path = scratch() / "g.SGF"
    path.write_text("(;GM[1]SZ[3];B[bb])")
    net = ["--net", tiny_net("go3")]
    for words in ["analyze", path, *net], ["perft", 1, path.read_text()], ["eval", path, *net]:
        refused(azero("go3"), *words, saying="--sgf FILE")


@slow
def test_any_order_of_moves_against_gnugo():
    """Both must accept the same requests, whoever plays."""
    choose = random.Random(1).choice
    vertices = [f"{c}{r}" for c in GO_COLUMNS[:7] for r in range(1, 8)] + ["pass"] * 5
    requests = ["boardsize 7"]
    for _ in range(20):
        requests += ["clear_board"] + [
            f"play {choose('bw')} {choose(vertices)}" for _ in range(300)
        ]
    theirs = run(needs_program("gnugo"), "--mode", "gtp", stdin="\n".join(requests) + "\n")
    assert gtp("go7", *requests) == theirs.stdout[:-2].split("\n\n")
