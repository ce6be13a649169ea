#!/usr/bin/env bash
# tests/fuzz.sh [SECONDS]: runs libFuzzer on each of our parsers, for 180 s by default. Needs clang.
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=${1:-180}
work=build/fuzz
mkdir -p $work/{net,state,positions,gtp,sgf,board}
compile() { clang -g -O2 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all "$@" tests/fuzz.c -lm; }
compile -DGAME='"tictactoe"' -DGAME_tictactoe -o $work/tictactoe
compile -DGAME='"reversi6"' -DGAME_reversi6 -DSIZE=6 -o $work/reversi6
compile -DGAME='"go5"' -DGAME_goN -DSIZE=5 -o $work/go5

for name in net state; do # the header and 256 bytes; fuzz.c adds the rest
    header=$(od -An -tu4 -N4 tests/version-1/$name.safetensors)
    head -c $((8 + header + 256)) tests/version-1/$name.safetensors >$work/$name/seed
done
printf 'Title\r\nc2 b4 | c5, a5\nc2b4 # note\n' >$work/positions/seed
echo "- $(printf '%s ' -1000{,,,,,,,}) 1 $(printf '%s ' -1000{,,,}) 0 $(printf '%s ' -1000{,,,,,,,,,,,,,,,,,,,,,,})" >$work/positions/scores
printf '1 boardsize 6\nplay b c2\ngenmove w\nundo\nshowboard\nfinal_score\nlist_commands\nloadsgf x\nquit\n' >$work/gtp/seed
printf '(;GM[1]SZ[5]KM[6.5]RU[x]C[a\\]]AB[aa:bb]AW[cc]AE[ab]PL[W];W[dd];B[](;W[tt];B[ee])(;W[ca]))' >$work/sgf/seed
printf '  a b c d e f\n1 ......\n..*.../.*OX../..XO*./...*../------ X to move' >$work/board/seed

# libFuzzer's own timeout covers only the inputs, not its start or its exit.
fuzz() {
    PARSER=$1 timeout -v -s KILL $((seconds + 120)) "$work/$2" "$work/$1" -max_total_time="$seconds" -timeout=10 \
        -detect_leaks=0 -close_fd_mask=2 -artifact_prefix=$work/ >"$work/$1.log" 2>&1 || { tail -40 "$work/$1.log" && return 1; }
    echo "fuzzing $1: $(tail -1 "$work/$1.log")"
}
export ASAN_OPTIONS=detect_leaks=0
(SAMPLE=tests/version-1/net.safetensors fuzz net tictactoe && fuzz positions reversi6 && fuzz board reversi6) &
SAMPLE=tests/version-1/state.safetensors fuzz state tictactoe
fuzz gtp reversi6
fuzz sgf go5
wait $!
