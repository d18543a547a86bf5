#!/usr/bin/env bash
# Everything that needs an NVIDIA card, in named steps of under 8 minutes, the most valuable first.
# They need gpulin with its CUDA and bench extras. A peer that is not installed is named.
#
#   bash bench/card.sh FOLDER [STEP ...] [-- options for pytest bench, such as --data FOLDER]
#
# Without a step, all run. One that fails or is cut off is reported, and the rest still run. Runs
# add to the same files: steps.txt, four logs, results.jsonl, table.txt and roofline.png.
set -u
steps=(check paths kernel-tests softmax-peers hinge-peers scores fits torch-loss fit-tests large-tests
  memcheck racecheck streaming softmax-random hinge-random)
out=$(realpath -m "${1:?name a folder for the results, and any of: ${steps[*]}}")
shift
wanted=()
while (($#)) && [[ $1 != -- ]]; do
  [[ " ${steps[*]} " == *" $1 "* ]] || { echo "no step $1; they are: ${steps[*]}" >&2; exit 2; }
  wanted+=("$1")
  shift
done
options=("${@:2}")
((${#wanted[@]})) || wanted=("${steps[@]}")
cd "$(dirname "$0")/.."
mkdir -p "$out"
export PYTHONUNBUFFERED=1
failed=0

# Takes the log's name and a command.
run() {
  local log=$out/$1.log verdict=passed started=$SECONDS
  shift
  echo "== $step" >>"$log"
  timeout --signal INT --kill-after 10 450 "$@" >>"$log" 2>&1
  case $? in
    0) ;;
    124 | 137) verdict="CUT OFF" failed=1 ;;
    *) verdict=FAILED failed=1 ;;
  esac
  echo "$step: $verdict in $((SECONDS - started)) s" | tee -a "$out/steps.txt"
  tail -n 2 "$log" | cut -c 1-200
}

tests() { run tests python -m pytest -v --tb=short -m gpu "$@"; }

bench() {
  run bench python -m pytest -v --tb=short bench -k "$1" \
    --results "$out/results.jsonl" "${options[@]}"
  if [[ -s $out/results.jsonl ]]; then
    python -m bench.table "$out/results.jsonl" "$out/roofline.png" >"$out/table.txt"
  fi
}

# Libraries probe the driver with calls that are meant to fail. CuPy raises for any other.
sanitize() {
  run sanitizer compute-sanitizer --tool "$1" --report-api-errors no --error-exitcode 1 \
    python -m gpulin check --backend cuda
}

for step in "${wanted[@]}"; do
  case $step in
    check) run check python -m gpulin check --backend cuda ;;
    paths) bench test_paths_gpu ;;
    kernel-tests) tests tests/cuda --ignore tests/cuda/test_cuda_large.py ;;
    *-peers) bench "test_shape and gpu- and ${step%-peers}" ;;
    scores) bench "(test_scores or test_sparse) and gpu-" ;;
    fits) bench test_fit_gpu ;;
    torch-loss) bench "test_torch_loss and gpu" ;;
    fit-tests) tests tests/training tests/scaling tests/pytorch ;;
    large-tests) tests tests/cuda/test_cuda_large.py ;;
    memcheck | racecheck) sanitize "$step" ;;
    streaming) run bench python -m bench.scaling streaming ;;
    *-random) bench "test_random_shape_gpu and ${step%-random}" ;;
  esac
done
exit "$failed"
