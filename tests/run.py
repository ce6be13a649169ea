"""Runs the test_* functions of tests/test_*.py, side by side. See test.sh."""

import importlib
import os
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Skip


def find_tests(words, slow):
    for path in sorted(Path(__file__).parent.glob("test_*.py")):
        for name, test in vars(importlib.import_module(path.stem)).items():
            if not name.startswith("test_") or getattr(test, "slow", False) != slow:
                continue
            for case in getattr(test, "cases", [()]):
                title = " ".join([f"{path.stem[5:]}.{name[5:]}", *(str(c)[:24] for c in case)])
                if not words or any(word in title for word in words):
                    yield title, test, case


def attempt(job):
    title, test, case = job
    began = time.time()
    try:
        test(*case)
    except Skip as reason:
        return "skipped", str(reason)
    except Exception:
        print(f"FAILED {title}\n{traceback.format_exc()[-2500:]}", flush=True)
        return "failed", title
    line = f"ok {title!a:.70} ({time.time() - began:.1f} s)\n".replace("'", "")
    print(line, end="", flush=True)  # in one piece, since tests end side by side
    return "passed", title


def main():
    words = [word for word in sys.argv[1:] if word != "--slow"]
    jobs = list(find_tests(words, "--slow" in sys.argv))
    # Each test's first case goes first, so that different programs are built at the same time.
    seen = Counter()
    rank = [seen.update([job[1]]) or seen[job[1]] for job in jobs]
    jobs = [job for _, job in sorted(zip(rank, jobs), key=lambda pair: pair[0] > 3)]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ThreadPoolExecutor(cores * 3 // 2) as pool:
        results = Counter(pool.map(attempt, jobs))
    totals = Counter()
    for (verdict, detail), times in results.items():
        totals[verdict] += times
        if verdict != "passed":
            print(f"{verdict}: {detail}" + (f" ({times} tests)" if times > 1 else ""))
    print(f"{totals['passed']} passed, {totals['failed']} failed, {totals['skipped']} skipped")
    sys.exit(totals["failed"] > 0 or not totals["passed"])


if __name__ == "__main__":
    main()
