#!/usr/bin/env bash
# Builds a manylinux wheel of the Python package and the command, into dist/ or the folder given.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$(readlink -f "$0")")/setup.sh"

# shellcheck disable=SC2119 # it needs no further package
need_toolchain
need_python
use_ccache
plain=$(mktemp -d)
trap 'rm -rf "$plain"' EXIT
"$python_prefix/bin/python" -m pip wheel --no-deps --wheel-dir "$plain" "$root"
PATH=$python_prefix/bin:$PATH auditwheel repair --wheel-dir "${1:-$root/dist}" "$plain"/*.whl
