#!/usr/bin/env bash
# What build/gpu-check runs, beside the files that bench/gpu-kit packed.
# Usage: [STEPS=N] [PYTHON=python3] gpu-check [WORKLOAD...]
set -uo pipefail
kit=$(dirname "$0")

declare -A usual_steps=([mlp]=2000 [cnn]=500 [gpt]=100 [wide]=20)
workloads=("$@")
((${#workloads[@]})) || workloads=(mlp cnn gpt wide)
for workload in "${workloads[@]}"; do
  [[ -v usual_steps[$workload] ]] || { echo "the workloads are: ${!usual_steps[*]}" >&2 && exit 2; }
done

trainback() { LD_LIBRARY_PATH=$kit/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$kit/trainback" "$@"; }
value() { sed -nE "s/.*\"$1\":\"?([^\",}]*).*/\1/p" <<<"$2"; }

nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null
trainback selftest --device cuda
status=$?
((status < 2)) || exit "$status"

for workload in "${workloads[@]}"; do
  steps=${STEPS:-${usual_steps[$workload]}}
  train=(train "$kit/data/$workload.toml" --until "$steps" --json)
  cpu=$(trainback "${train[@]}" --out "$kit/cpu")
  gpu=$(trainback "${train[@]}" --out "$kit/gpu" --device cuda)
  replayed=$(trainback replay "$kit/cpu" --from 0 --device cuda --json)
  rm -rf "$kit/cpu" "$kit/gpu"
  verdict="the same digest, and $steps steps of the CPU's run verified on the GPU"
  if [[ -z $(value digest "$cpu") || $(value digest "$cpu") != "$(value digest "$gpu")" ||
    $(value verified_steps "$replayed") != "$steps" ]]; then
    verdict=$'DIFFERENT\n'"$cpu"$'\n'"$gpu"$'\n'"$replayed"
    status=1
  fi
  echo "$workload $(value digest "$gpu"): $verdict"
  peer=$("${PYTHON:-python3}" "$kit/gpu_peer.py" "$workload" 2>&1 | tail -n 1)
  printf '%s ms a step: cpu %.3f, cuda %.3f, PyTorch %s\n' "$workload" \
    "$(value ms_per_step "$cpu")" "$(value ms_per_step "$gpu")" "$peer"
done

python=${PYTHON:-python3}
if "$python" -c 'import pytest, torch, trainback; assert torch.cuda.is_available()' 2>/dev/null; then
  "$python" "$kit/gpu_overhead.py" || status=1
  "$python" -m pytest -q -p no:cacheprovider "$kit" || status=1
else
  echo "the Python package is not checked: $python needs trainback, pytest and PyTorch with a GPU"
fi
exit "$status"
