#!/usr/bin/env bash
# Fits a profile to the three baselines, and judges it on sizes of tp and sequence that it did not
# see. Usage: layers_held_out.sh cpu, or a GPU's name such as h100. The device should be idle.
# QUICK=1 makes one round. AUTOTUNE names the command, whose Python is then AUTOTUNE_PYTHON.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ ${1:?name cpu or a GPU} == cpu ]]; then
  job=(examples/tiny.yaml --device cpu --set hidden=1024 --set ffn_hidden=3072 --set heads=8)
  tokens=512
  rounds=9 # a shared core changes its speed by a quarter from one minute to the next
  # Like a GPU's allocator, glibc then keeps its memory, and no step pays for page faults.
  export MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=100000000000
else
  job=(examples/llama3-70b.yaml --set "gpu=$1" --set framework=transformers)
  tokens=4096
  rounds=3
fi
if [[ -n ${QUICK:-} ]]; then
  rounds=1
  [[ $1 != cpu ]] || job+=(--set hidden=256 --set ffn_hidden=768)
fi
autotune=${AUTOTUNE:-scripts/run.sh}
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

measure() { "$autotune" profile "${job[@]}" --out "$folder/$1" "${@:2}" >/dev/null; }
for round in $(seq "$rounds"); do # of a repeated point, `fit` takes the fastest
  measure "fitted$round" --set "seq_len=$tokens"
  measure "other-shorter$round" --set "seq_len=$((tokens * 3 / 4))" --set tp=2
  [[ -n ${QUICK:-} ]] || measure "other-narrower$round" --set "seq_len=$tokens" --set 'tp=[1, 2]'
done
"$autotune" fit "$folder"/fitted? --out "$folder/profile.yaml" --check "$folder"/other-*
