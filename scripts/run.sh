#!/usr/bin/env bash
# Installs what is missing, builds the command, and runs it with these arguments.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$(readlink -f "$0")")/setup.sh"

trap 'exit 2' ERR # status 1 means that nothing fits
set -E
# shellcheck disable=SC2119
need_toolchain
targets=(autotune)
if [[ ${1:-} == profile && " $* " =~ \ --(hardware|self-check)\  && ! " $* " =~ \ --device[\ =]cpu\  ]]; then
  need_cuda
  targets+=(autotune-cuda)
fi
if [[ ! -e $root/build/build.ninja ]]; then
  cmake -S "$root" --preset release --log-level=WARNING -DAUTOTUNE_TESTS=OFF >&2
fi
if ((${#targets[@]} > 1)) && [[ ! -e $root/build/autotune-cuda ]]; then
  cmake "$root/build" --log-level=WARNING -DAUTOTUNE_CUDA=ON >&2
fi
if [[ ${1:-} =~ ^(profile|tune)$ && ! " $* " =~ \ (--hardware|--self-check|--help|-h)\  && -z ${AUTOTUNE_PYTHON:-} ]]; then
  if [[ ! " $* " =~ \ --device[\ =]cpu\  ]] && has_gpu; then use_cuda_python; fi
  need_python
  cmake "$root/build" --log-level=WARNING "${with_python[@]}" >&2
  targets+=(_core)
  export AUTOTUNE_PYTHON=$python_prefix/bin/python PYTHONPATH=$root/build/python${PYTHONPATH:+:$PYTHONPATH}
fi
cmake --build "$root/build" --target "${targets[@]}" |
  { grep --line-buffered -v -e 'Re-checking globbed' -e 'no work to do' >&2 || :; }
exec "$root/build/autotune" "$@"
