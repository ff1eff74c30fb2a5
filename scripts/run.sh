#!/usr/bin/env bash
# Installs what is missing, builds the command, and runs it with these arguments.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$(readlink -f "$0")")/setup.sh"

trap 'exit 2' ERR # status 1 means that nothing fits
set -E
# shellcheck disable=SC2119
need_toolchain
if [[ ! -e $root/build/build.ninja ]]; then
  cmake -S "$root" --preset release --log-level=WARNING -DAUTOTUNE_TESTS=OFF >&2
fi
cmake --build "$root/build" --target autotune |
  { grep --line-buffered -v -e 'Re-checking globbed' -e 'no work to do' >&2 || :; }
exec "$root/build/autotune" "$@"
