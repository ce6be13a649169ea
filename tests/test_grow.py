"""--from: a run that begins with a saved net, on the same board or another."""

import array
import math

from harness import (
    CONV,
    ROOT,
    azero,
    both_devices,
    cases,
    log_of,
    read_archive,
    refused,
    run,
    scratch,
    tiny_conv_net,
    tiny_net,
    train,
    weights_of,
    write_archive,
)

BRIEF = "--games 4 --rollouts 2 --batchsize 4 --minutes 0.00001".split()


def begin(game, source, *flags, device="cpu"):
    out = scratch() / "run"
    run(azero(game, device), "--from", source, "--out", out, *BRIEF, *flags)
    return out


def rows_of(net):
    """Each tensor as a list of its outputs, and each of those as a list of its inputs' taps."""
    header, data = read_archive(net)
    del header["__metadata__"]
    tensors = {}
    for name, entry in header.items():
        numbers = iter(array.array("f", data[slice(*entry["data_offsets"])]))
        outputs, inputs, *kernel = entry["shape"]
        tensors[name] = [
            [[next(numbers) for _ in range(math.prod(kernel))] for _ in range(inputs)]
            for _ in range(outputs)
        ]
    return tensors


@both_devices
def test_a_run_begins_with_the_net_and_measures_elo_from_it(device):
    source = tiny_net("connect4")
    again = begin("connect4", source.parent, "--lr", 0, device=device)
    assert weights_of(again) == weights_of(source.parent)
    flags = "--lr 0 --games 256 --batchsize 64 --reuse 0.25".split()
    strong = begin("connect4", ROOT / "data/connect4.safetensors", *flags, device=device)
    assert float(log_of(strong)[-1]["elo"]) == 0 and float(log_of(strong)[-1]["mistakes"]) < 0.1


def test_a_net_grows_and_shrinks_back():
    source = train(*CONV, "--width", 16, "--generations", 1, game="go3") / "net.safetensors"
    small = rows_of(source)
    grown = begin("go9", source, "--lr", 0) / "net.safetensors"
    zeros = [[0] * 9] * 8  # the nine spare input bits make one plane on 3x3, and nine on 9x9
    wanted = dict(small)
    wanted["layer.0"] = [[*row[:-1], *zeros, row[-1]] for row in small["layer.0"]]
    wanted["head.1"] = [[[0]] * 128] * 81 + small["head.1"][9:]
    assert rows_of(grown) == wanted

    shrunk = begin("go3", grown, "--lr", 0) / "net.safetensors"
    assert rows_of(shrunk) == {**small, "head.1": wanted["head.1"][-11:]}
    stages = read_archive(shrunk)[0]["__metadata__"]["earlier_settings"].split("; ")
    assert [stage.split(" on ")[1] for stage in stages] == ["go3", "go9"]


def test_such_a_run_resumes_without_its_source_whose_notes_stay_text():
    header, data = read_archive(tiny_conv_net())
    del header["__metadata__"]["checksum"]
    text = header["__metadata__"]["settings"] = 'a "quote", a \\, a\nline and %s'
    source, out = write_archive(header, data), scratch() / "run"
    flags = "--games 4 --rollouts 2 --batchsize 32 --generations 1".split()
    run(azero(), "--from", source, "--out", out, *flags)
    source.unlink()
    run(azero(), "--resume", "--out", out, "--generations", 2)
    notes = read_archive(out / "net.safetensors")[0]["__metadata__"]
    assert notes["earlier_settings"].startswith(f"{text} on connect4; ")
    assert (notes["model"], notes["width"], notes["depth"]) == ("conv", "64", "1")


@cases(
    ("connect4", "connect4", "--depth 5", "which is --model=mlp --width=512 --depth=6"),
    ("connect4", "connect4", "--model conv", "which is --model=mlp"),
    ("connect4", "connect4", "--resume", "give one"),
    ("hex3", "hex7", "", "is an MLP for hex7"),
    ("go3", "gobang9", "", "is for gobang9, which is not go3"),
    ("go3", "missing", "", "No such file"),
)
def test_a_source_that_does_not_fit_is_refused(game, net, flags, message):
    out = scratch() / "run"
    source = ROOT / f"data/{net}.safetensors"
    refused(azero(game), "--from", source, "--out", out, *flags.split(), saying=message)
    assert not out.exists()
