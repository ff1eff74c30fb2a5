#!/usr/bin/env bash
# Runs all that needs a GPU, and writes one table of measured beside predicted; see --help.
# It installs and builds what it needs, unless AUTOTUNE_PYTHON names a Python that has PyTorch and
# the package. AUTOTUNE then names the command, if that is not build/autotune.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$(readlink -f "$0")")/../scripts/setup.sh"

if [[ -z ${AUTOTUNE_PYTHON:-} ]]; then
  # shellcheck disable=SC2119
  need_toolchain
  targets=(autotune _core)
  if [[ ${1:-} != cpu ]] && has_gpu; then
    use_cuda_python
    need_cuda
    targets+=(autotune-cuda)
  fi
  need_python
  cmake -S "$root" --preset release --log-level=WARNING "${with_python[@]}" >&2
  cmake --build "$root/build" --target "${targets[@]}" >&2
  export AUTOTUNE_PYTHON=$python_prefix/bin/python PYTHONPATH=$root/build/python${PYTHONPATH:+:$PYTHONPATH}
fi
export AUTOTUNE=${AUTOTUNE:-$root/build/autotune}
exec "$AUTOTUNE_PYTHON" "$root/benchmarks/on_gpu.py" "$@"
