"""Edits to nn.h alone: none is bypassed by a faster rung, and no net is misread after one."""

import re
import struct

from harness import (
    CONV,
    MAKE_DEVICE,
    ROOT,
    TINY,
    azero,
    both_devices,
    cases,
    copy_of_sources,
    log_of,
    make,
    once,
    read_archive,
    refused,
    run,
    scratch,
    slow,
    table,
    tiny_conv_net,
    tiny_net,
    train,
    weights_of,
)

RELU = """@@
-HOST_DEVICE float activate(float x) { return x < 0 ? 0 : x; }
-HOST_DEVICE float slope(float x) { return x > 0 ? 1 : 0; }
"""
EDITS = {
    "leaky": RELU
    + """\
+HOST_DEVICE float activate(float x) { return x < 0 ? 0.01F * x : x; }
+HOST_DEVICE float slope(float x) { return x > 0 ? 1 : 0.01F; }
""",
    "silu": RELU
    + """\
+HOST_DEVICE float activate(float x) { return x / (1 + expf(-x)); }
+HOST_DEVICE float slope(float x) { return (1 + x - activate(x)) / (1 + expf(-x)); }
""",
    "biases": (ROOT / "tests/biases.diff").read_text(),
    "residual": """@@
         if (l > 0 && l <= s.depth) p.plus = written_by(s, a, l - 1);
+        p.plus_scale = 0.9F;
@@
         if (l <= s.depth) p.plus = d_x;
+        p.plus_scale = 0.9F;
""",
    "signum": """@@
-        o.direction[i] = momentum * unbias_momentum / (sqrtf(variance * unbias_variance) + 1e-8F);
+        o.direction[i] = momentum > 0 ? 1 : -1;
@@
         Tensor t = net->tensors[i];
+        t.muon = 0;
         float *direction = t.muon ? muon_direction(net, o, t, batch) : o.direction + t.offset;
""",
}


def edited_source(edit):
    source = (ROOT / "nn.h").read_text()
    for hunk in re.split(r"^@@.*\n", EDITS[edit], flags=re.M)[1:]:
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


@once
def edited(edit, device, program="azero"):
    azero("tictactoe", device)  # or skip
    root = copy_of_sources()
    (root / "nn.h").write_text(edited_source(edit))
    variables = [*MAKE_DEVICE[device], "BUILD=build"]
    target = f"{make('bin', *variables, root=root)}/{program}-tictactoe"
    make(target, *variables, root=root)
    return root / target


def trained_by(program, *flags):
    """The run's directory, and the rung that it names."""
    out = scratch() / "run"
    done = run(program, *TINY, "--generations", 2, "--out", out, *flags)
    return out, re.search(r"kernels: (\w+)", done.stderr)[1]


def verdicts(program, net, *flags):
    text = run(program, "analyze", "b2", "--csv", "--rollouts", 1, "--net", net, *flags).stdout
    rows = sorted(table(text), key=lambda row: row["move"])
    return [float(row["prior"]) for row in rows]


@cases(*EDITS)
def test_it_is_small_and_fits_the_source(edit):
    assert 0 < len(re.findall(r"^[+-]", EDITS[edit], re.M)) < 15
    assert edited_source(edit) != (ROOT / "nn.h").read_text()


def assert_not_bypassed(device, edit, *shape):
    program, original = edited(edit, device), azero("tictactoe", device)
    out, rung = trained_by(program, *shape)
    assert rung == "matmul"
    assert weights_of(out) == weights_of(trained_by(program, *shape, "--kernels", "matmul")[0])
    theirs, _ = trained_by(original, *shape, "--kernels", "matmul")
    assert weights_of(out) != weights_of(theirs)
    assert "kernels: matmul" in run(program, "analyze", "--net", out).stderr
    pairs = zip(verdicts(program, out), verdicts(program, out, "--kernels", "plain"))
    assert max(abs(a - b) for a, b in pairs) < 0.002
    refused(program, *TINY, *shape, "--kernels", "fused", saying="cannot be used")

    cause = "bias" if edit == "biases" else "another nn.h"
    refused(program, "analyze", "--net", theirs, saying=cause)
    refused(program, "--resume", "--out", theirs, "--generations", 3, saying="another nn.h")
    refused(original, "analyze", "--net", out, saying="nn.h")


def test_a_leaky_relu_is_not_bypassed():
    assert trained_by(azero("tictactoe"))[1] == "fused"
    assert_not_bypassed("cpu", "leaky")


@slow
@both_devices
@cases("leaky", "silu", "biases", "residual")
def test_a_changed_net_is_not_bypassed(device, edit):
    assert_not_bypassed(device, edit)
    assert_not_bypassed(device, edit, "--width", 512)
    assert_not_bypassed(device, edit, *CONV)


def floats_of(out):
    data = weights_of(out)
    return struct.unpack(f"<{len(data) // 4}f", data)


@slow
@both_devices
def test_a_changed_optimiser_is_not_bypassed(device):
    """In its one update, every weight must move just as far."""
    program = edited("signum", device)
    one = ["--generations", 1, "--reuse", 1, "--batchsize", 200, "--decay", 0]
    before, _ = trained_by(program, *one, "--lr", 0)
    after, rung = trained_by(program, *one, "--lr", 0.5)
    moves = [abs(a - b) for a, b in zip(floats_of(before), floats_of(after))]
    assert rung in ("fused", "fused8") and 0 < max(moves) < 1.01 * min(moves)
    run(program, "analyze", "--net", tiny_net("tictactoe"))


@slow
@cases("silu", "biases")
def test_the_edited_gradients_are_right(edit):
    for model in ("mlp", "conv"):
        flags = ["--model", model, "--width", 16, "--depth", 2, "--batchsize", 50]
        run(edited(edit, "cpu", "test-network"), "gradients", *flags)


@slow
@both_devices
def test_a_net_with_biases_learns_tictactoe(device):
    program, out = edited("biases", device), scratch() / "run"
    run(program, "--out", out)
    for _ in range(2):
        (row,) = table(run(program, "eval", "--csv", "--net", out).stdout)
        assert row["search_mistakes"] == "0" and int(row["net_mistakes"]) < 45, row
        # What was saved is the net that the run judged.
        last = log_of(out)[-1]
        assert abs(float(last["mistakes"]) * int(row["positions"]) - int(row["net_mistakes"])) < 2
        run(program, "--resume", "--out", out, "--generations", int(last["generation"]) + 1)
    header, data = read_archive(out / "net.safetensors")
    assert any(data[slice(*header["bias.1"]["data_offsets"])])


@both_devices
def test_the_probe_stays_what_saved_nets_hold(device):
    """If one of these changes, every net of that kind that has been saved is refused."""
    for flags, other, wanted in [
        ([], tiny_net("connect4"), 14.321),
        (CONV, tiny_conv_net(), 15.727),
    ]:
        net = train(*flags, "--generations", 1, device=device) / "net.safetensors"
        assert abs(float(read_archive(net)[0]["__metadata__"]["probe"]) / wanted - 1) < 1e-4
        run(azero("connect4", device), "analyze", "--rollouts", 1, "--net", other)
