"""The card's ceiling (a large cuBLAS product) and PyTorch's training step on our MLP.

usage: python3 tools/peer_torch.py        prints name,value,unit
"""

import time
from collections.abc import Callable

import torch
from torch.nn import functional

BATCH, INPUTS, MOVES = 8192, 88, 7  # Connect 4, with the inputs padded to suit tensor cores


def seconds_in_a_graph(work: Callable[[], object], repeats: int) -> float:
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    graph.replay()
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(repeats):
        graph.replay()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / repeats


def ceiling(dtype: torch.dtype) -> float:
    a, b = torch.randn(2, 8192, 8192, dtype=dtype)
    return 2 * 8192**3 / seconds_in_a_graph(lambda: a @ b, 20) / 1e12


def orthogonalised(matrices: torch.Tensor) -> torch.Tensor:
    m = functional.normalize(matrices, dim=(1, 2)).bfloat16()
    for _ in range(5):
        gram = m @ m.mT
        polynomial = gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315)
        m = m.baddbmm(polynomial, m, beta=3.4445)
    return m


def training_rate(width: int, depth: int, muon: bool) -> float:
    """The batch is ready-made, which spares PyTorch the sampling and encoding that we do."""
    shapes = [(width, INPUTS), (depth, width, width), (MOVES + 1, width)]
    first, hidden, head = (torch.nn.Parameter(torch.randn(s) * 0.3 / s[-1] ** 0.5) for s in shapes)
    adam = torch.optim.AdamW(
        [first, head] if muon else [first, hidden, head], fused=True, capturable=True
    )
    momentum = torch.zeros_like(hidden)
    inputs = (torch.rand(BATCH, INPUTS) < 0.25).bfloat16()
    policy, value = torch.rand(BATCH, MOVES).softmax(1), torch.rand(BATCH)

    def step() -> None:
        first.grad = hidden.grad = head.grad = None
        x = inputs @ first.bfloat16().T
        for layer in hidden.bfloat16():
            x = torch.addmm(x, x.relu(), layer.T)
        out = (x.relu() @ head.bfloat16().T).float()
        loss = functional.cross_entropy(out[:, :MOVES], policy)
        (loss + functional.binary_cross_entropy_with_logits(out[:, MOVES], value)).backward()
        adam.step()
        if muon:
            direction = torch.lerp(hidden.grad, momentum.lerp_(hidden.grad, 0.05), 0.95)
            hidden.data.mul_(1 - 1e-4).sub_(orthogonalised(direction), alpha=0.01)

    return BATCH / seconds_in_a_graph(step, 200)


def main() -> None:
    torch.set_default_device("cuda")
    print(f"ceiling_fp16,{ceiling(torch.float16):.0f},TFLOP/s")
    print(f"ceiling_bf16,{ceiling(torch.bfloat16):.0f},TFLOP/s")
    print(f"ceiling_fp32,{ceiling(torch.float32):.0f},TFLOP/s")  # without tensor cores
    for width in (256, 512):
        for name, muon in [("muon", True), ("adam_only", False)]:
            print(f"pytorch_{width}x4_{name},{training_rate(width, 4, muon):.0f},samples/s")


if __name__ == "__main__":
    main()
