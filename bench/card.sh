#!/usr/bin/env bash
# Everything that needs an NVIDIA card: tests, compute-sanitizer and benchmarks, without and with
# the tensor-core kernels. A step that fails is reported, and the rest still run.
# Usage: bash bench/card.sh OUTPUT_FOLDER [options for pytest bench, such as --data FOLDER]
set -u
out=$(realpath -m "${1:?name a folder for the results}")
shift
cd "$(dirname "$0")/.."
mkdir -p "$out"
export PYTHONUNBUFFERED=1
failed=0

step() {
  local name=$1
  shift
  if "$@" >"$out/$name.log" 2>&1; then echo "$name: passed"; else echo "$name: FAILED"; failed=1; fi
  tail -n 3 "$out/$name.log"
}

step info python -m gpulin info
step check python -m gpulin check
step tests python -m pytest -q -m gpu
for tool in memcheck racecheck; do
  # Libraries probe the driver with calls that are meant to fail. CuPy raises for any other.
  step "$tool" compute-sanitizer --tool "$tool" --report-api-errors no --error-exitcode 1 \
    python -m gpulin check
done
step bench python -m pytest -q bench -k gpu --roofline "$out/roofline.png" "$@"
step bench-tensor-cores env GPULIN_TENSOR_CORES=1 python -m pytest -q bench \
  -k "gpu and shape" --roofline "$out/roofline-tensor-cores.png" "$@"
step streaming python -m bench.scaling
exit "$failed"
