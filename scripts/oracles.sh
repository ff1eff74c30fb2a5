#!/usr/bin/env bash
# Holds the exports to their targets' own configuration code, which is too large for every CI run.
# Usage: oracles.sh [NAME...], where each is a folder of tests/heavy; by default all of them.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$(readlink -f "$0")")/setup.sh"

cd "$root"
names=("$@")
((${#names[@]})) || for list in tests/heavy/*/requirements.txt; do
  names+=("$(basename "$(dirname "$list")")")
done
need_python
[[ -n ${AUTOTUNE_BUILD:-} ]] || scripts/run.sh --version >&2

status=0
for name in "${names[@]}"; do
  # Each list is whole, and goes on top of the tests' Python, which has PyTorch.
  mapfile -t packages < <(grep -v -e '^#' -e '^$' "tests/heavy/$name/requirements.txt")
  pip_into "$root/.cache/oracles/$name" "${packages[@]}"
  PYTHONPATH=$root/.cache/oracles/$name "$python_prefix/bin/python" -m pytest "tests/heavy/$name" ||
    status=1
done
exit "$status"
