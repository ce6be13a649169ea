#!/bin/sh
# ./test.sh [--slow] [WORD...]: runs the tests whose names hold any of the words, or all of them.
# It needs make, a C compiler and Python 3.9, and also tests the GPU where nvcc and a card are there.
# --slow runs the long ones instead: toolchains, installing, outside engines, planted faults.
PATH=$PATH:/usr/local/cuda/bin
exec python3 -B "$(dirname "$0")/tests/run.py" "$@"
