"""Halves a net's size by storing it as F16, as the nets in data/ are.

usage: python3 tools/to_f16.py RUN/net.safetensors data/GAME.safetensors
"""

import json
import math
import os
import struct
import sys
from pathlib import Path


def mix(state: int, data: bytes) -> int:
    """The hash behind the checksum; see docs/files.md."""
    for (word,) in struct.iter_unpack("<Q", data + bytes(-len(data) % 8)):
        state = (state ^ word) * 0x9E3779B97F4A7C15 % 2**64
        state ^= state >> 32
    return state


def checksum(notes: dict[str, str], tensors: dict[str, bytes]) -> str:
    parts = [(key, value.encode()) for key, value in notes.items() if key != "checksum"]
    total = sum(mix(mix(0, name.encode()), data) for name, data in [*parts, *tensors.items()])
    return f"{total % 2**64:016x}"


def halved(raw: bytes) -> bytes:
    start = 8 + int.from_bytes(raw[:8], "little")
    if start > len(raw):
        raise ValueError("it is cut short, or not a safetensors file")
    header = json.loads(raw[8:start])
    notes = header.pop("__metadata__", {})
    if notes.get("format") != "azero net":
        raise ValueError("it is not marked as an azero net")
    tensors = {name: raw[start:][slice(*t["data_offsets"])] for name, t in header.items()}
    if "checksum" in notes and notes["checksum"].lower() != checksum(notes, tensors):
        raise ValueError("it is corrupt: its checksum is wrong")
    end = 0
    for name, tensor in header.items():
        count = math.prod(tensor["shape"])
        if tensor["dtype"] == "F32":
            tensors[name] = struct.pack(f"<{count}e", *struct.unpack(f"<{count}f", tensors[name]))
        elif tensor["dtype"] != "F16" or len(tensors[name]) != 2 * count:
            raise ValueError(f"'{name}' is not a whole tensor in F32 or F16")
        tensor.update(dtype="F16", data_offsets=[end, end + 2 * count])
        end += 2 * count
    notes["checksum"] = checksum(notes, tensors)
    text = json.dumps({"__metadata__": notes, **header}).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + b"".join(tensors.values())


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    source, target = map(Path, sys.argv[1:])
    partial = Path(f"{target}.partial")  # the target may be the source, which must not be lost
    try:
        partial.write_bytes(halved(source.read_bytes()))
        status = source.stat()  # commands choose a run by the age of its net
        os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
        partial.replace(target)
    except (OSError, ValueError, KeyError, OverflowError, struct.error) as error:
        if partial.is_file():
            partial.unlink()
        sys.exit(f"azero: cannot convert {source}: {error}")


if __name__ == "__main__":
    main()
