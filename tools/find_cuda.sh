#!/bin/sh
# For the Makefile: prints "CARD ARCH NVCC", such as "90 90 /usr/local/cuda/bin/nvcc". They are the
# card's compute capability, the target that suits it, and a compiler for that target, with a dash
# for each that is missing. Where a card has to go unused, it says why.
# It reads NVCC, DEVICE, ARCH and CUDA_VISIBLE_DEVICES.

# The compute capability of each card that CUDA will see. A card is named by its number or by the
# start of its UUID, and the list ends at the first name that fits none.
visible_cards() {
    nvidia-smi --query-gpu=compute_cap,uuid --format=csv,noheader 2>/dev/null |
        awk -F', *' -v list="${CUDA_VISIBLE_DEVICES-all}" '
        /^[0-9]+\.[0-9]/ { sub(/\./, "", $1); card[++cards] = $1 + 0; uuid[cards] = $2 }
        END {
            if (list == "all" || list ~ /^MIG-/) { for (c = 1; c <= cards; c++) print card[c]; exit }
            names = split(list, name, / *, */)
            for (n = 1; n <= names; n++) {
                for (c = 1; c <= cards; c++)
                    if (name[n] == (c - 1) "" || name[n] ~ /^GPU-/ && index(uuid[c], name[n]) == 1) break
                if (c > cards) exit
                print card[c]
            }
        }'
}

compilers() {
    if [ -n "${NVCC:-}" ]; then
        echo "$NVCC"
    else
        command -v nvcc
        printf '%s/bin/nvcc\n' ${CUDA_HOME:+"$CUDA_HOME"} /usr/local/cuda /usr/local/cuda-* /opt/cuda
    fi
}

# Prints "ARCH NVCC" for each compiler from CUDA 12.0 up and each of its targets that can run on
# card $1. A newer card runs an older target's PTX, but ours for 90 has instructions for 90 alone.
choices() {
    compilers | while read -r nvcc; do
        [ -n "${NVCC:-}" ] || $nvcc --version 2>/dev/null | grep -Eq 'release (1[2-9]|[2-9][0-9])' || continue
        $nvcc --list-gpu-arch 2>/dev/null | awk -F_ -v card="$1" -v nvcc="$nvcc" \
            '$2 >= 75 && ($2 == card || $2 < card && $2 != 90) { print $2, nvcc }'
    done
}

# The first of the lines that begin with the largest number.
newest() { awk '$1 > most { most = $1; line = $0 } END { print line }'; }

card=$(visible_cards | newest) # as open_device chooses
[ -n "$card" ] || [ "${DEVICE:-}" = gpu ] || exec echo - - -
choice=$(choices "${ARCH:-${card:-75}}" | newest)
if [ -n "$card" ] && [ -z "$choice" ] && [ "${DEVICE:-}" != gpu ]; then
    why="the card needs nvcc, from CUDA 12.0 or later"
    [ "$card" -ge 75 ] || why="the card (sm_$card) is older than a T4 (sm_75)"
    echo "azero: using the CPU, since $why" >&2
fi
echo "${card:--} ${choice:-- -}"
