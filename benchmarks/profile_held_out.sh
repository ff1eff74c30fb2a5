#!/usr/bin/env bash
# Fits a profile to one model's kernels, and shows its error on other models', which it never saw.
# Usage: benchmarks/profile_held_out.sh cpu|GPU [FOLDER], where GPU is a name such as h100.
# QUICK=1 takes under three minutes on a GPU.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
autotune=${AUTOTUNE:-$root/build/autotune}
device=${1:?name the device: cpu, or a GPU such as h100}
out=${2:-$(mktemp -d)}

seconds=(300 60)
[[ -z ${QUICK:-} ]] || seconds=(80 30)

measure() {
  "$autotune" profile "$root/examples/$2.yaml" --hardware --out "$out/$1" "${@:3}" >&2
}

if [[ $device == cpu ]]; then
  measure fitted tiny --device cpu ${QUICK:+--seconds 6}
  measure other tiny --device cpu ${QUICK:+--seconds 6} --set model.hidden=384 --set model.ffn_hidden=1024 \
    --set model.heads=6 --set training.seq_len=384
  others=(other)
else
  measure fitted llama3-70b --set cluster.gpu="$device" --seconds "${seconds[0]}"
  measure dense llama3-70b --set cluster.gpu="$device" --set model=qwen3-8b --set cluster.gpus=32 \
    --set training.seq_len=3072 --seconds "${seconds[1]}"
  measure experts mixtral-8x22b --set cluster.gpu="$device" --seconds "${seconds[1]}"
  others=(dense experts)
fi

for other in "${others[@]}"; do
  echo "== $other"
  "$autotune" fit "$out/fitted" --out "$out/profile.yaml" --check "$out/$other"
done
