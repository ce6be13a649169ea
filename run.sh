#!/bin/sh
# ./run.sh [GAME] [COMMAND] [flags]: builds what is out of date and runs it.
# It takes the GPU when nvcc and a card are both there; DEVICE=cpu or DEVICE=gpu insists.
set -eu
root=$(dirname "$0")
script=$0
while [ -L "$script" ]; do
    script=$(readlink "$script")
    case $script in /*) ;; *) script=$root/$script ;; esac
    root=$(dirname "$script")
done
fail() { printf 'azero: %s\n' "$1" >&2; exit 1; }
build() { make -s --no-print-directory -C "$root" BUILD=build "$@"; }

game=connect4
case ${1:--} in
-* | help | train | eval | solve | play | analyze | gtp | arena | tournament | export | perft | check | bench | sweep) ;;
*) game=$(printf %s "$1" | tr '[:upper:]' '[:lower:]') && shift ;;
esac

compiler=${CC:-cc}
tools="(Debian, Ubuntu: apt install build-essential; Alpine: apk add build-base; macOS: xcode-select --install)"
command -v make >/dev/null || fail "make is not installed $tools"
command -v "${compiler%% *}" >/dev/null || fail "there is no C compiler $tools"
case ${DEVICE:-cpu} in cpu | gpu) ;; *) fail "DEVICE is cpu or gpu, not '$DEVICE'" ;; esac
case $game in
*[!a-z0-9_]*) false ;;
*) build DEVICE=cpu "known-$game" 2>/dev/null ;;
esac || fail "there is no game or command '$game'; the games are $(build DEVICE=cpu games), and --help lists the commands"

if [ "${1:-}" = solve ]; then
    [ "$game" = connect4 ] || fail "solve knows only connect4"
    shift
    build DEVICE=cpu build/solve
    exec "$root/build/solve" "$@"
fi
program=$root/$(build GAME="$game" program)
if [ "${1:-}" = sweep ]; then
    shift
    exec python3 "$root/tools/sweep.py" "$program" "$@"
fi
export AZERO_COMMAND="$0 $game" # how the program's hints tell the user to run it
exec "$program" "$@"
