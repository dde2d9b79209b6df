#!/usr/bin/env bash
set -uo pipefail

usage() {
  cat <<'END'
usage: scripts/gpu_check.sh [--wheels FOLDER] [--only STAGES] [--cases WORDS] [--rehearse] RESULTS

Builds graphuq in place, tests it on CUDA, runs compute-sanitizer and takes the benchmarks, within nine
minutes and without a network. Logs, benchmarks.json and summary.txt go to the folder RESULTS.

  --wheels FOLDER  wheels of the packages that this machine lacks; installed for this run only
  --only STAGES    some of build,kernels,models,sanitizer,benchmarks; they share the nine minutes
  --cases WORDS    only these benchmarks, as for pytest -k: 'target', 'kernel or layer', 'recipe'
  --rehearse       try this script without a GPU: a few cases of each stage, on the CPU

Each benchmark is saved as it ends, those behind the targets first. `python -m benchmarks.render` merges
the benchmarks.json of several runs, and draws their tables.
PYTHON names the interpreter. Without GRAPHUQ_DATA, generated graphs stand in for the real ones.
The exit status is 1 if a stage fails, runs out of time, or cannot run; compute-sanitizer is optional.
END
}

die() {
  echo "gpu_check: $*" >&2
  exit 2
}

STAGES=(build kernels models sanitizer benchmarks)
# Seconds reserved for each stage. What one leaves unused passes to the next.
declare -A RESERVED=([build]=60 [kernels]=120 [models]=70 [sanitizer]=60 [benchmarks]=230)
LAST_SECOND=540
GRACE=8 # for an interrupted pytest to write what it has

python=${PYTHON:-python3}
device=cuda wheels='' cases='' results='' chosen=("${STAGES[@]}")
while (($#)); do
  case $1 in
    --wheels) wheels=$(realpath -e -- "${2-}") || die "--wheels needs a folder" && shift ;;
    --only) IFS=, read -ra chosen <<<"${2-}" && shift ;;
    --cases) cases=${2-} && shift ;;
    --rehearse) device=cpu ;;
    -h | --help) usage && exit ;;
    -*) die "there is no option $1; see --help" ;;
    *) [[ -z $results ]] || die "give one results folder, not also $1" && results=$1 ;;
  esac
  shift
done
[[ -n $results && ${#chosen[@]} -gt 0 ]] || { usage >&2 && exit 2; }
for stage in "${chosen[@]}"; do
  [[ " ${STAGES[*]} " == *" $stage "* ]] || die "there is no stage '$stage'; the stages are ${STAGES[*]}"
done
python=$(command -v "$python") || die "cannot find ${PYTHON:-python3}; set PYTHON"
python=$(realpath -s "$python")
if [[ $device == cuda ]]; then
  "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' ||
    die "needs a CUDA GPU, and the torch of $python sees none. --rehearse tries this script on the CPU."
fi

mkdir -p -- "$results" || die "cannot create $results"
results=$(realpath -- "$results")
rm -f "$results"/{summary.txt,benchmarks.json,{build,kernels,models,memcheck,racecheck,benchmarks}.log}
[[ -n ${GRAPHUQ_DATA-} ]] && GRAPHUQ_DATA=$(realpath -m -- "$GRAPHUQ_DATA")
cd "$(dirname "$0")/.." || exit 2
scratch=$(mktemp -d) || exit 2
trap 'kill $(jobs -p) 2>/dev/null; rm -rf "$scratch"' EXIT
export PYTHONPATH=$PWD:$PWD/kernels:$scratch${PYTHONPATH:+:$PYTHONPATH} PATH=$scratch/bin:$PATH
export PYTHONUNBUFFERED=1
unset TRITON_INTERPRET

record() { # NAME VERDICT [DETAIL]
  printf '%-11s %-9s %s\n' "$1" "$2" "${3-}" | tee -a "$results/summary.txt"
}

absent() { # MODULE...: prints those that cannot be imported
  "$python" -c 'import sys, importlib.util as u; print(*(m for m in sys.argv[1:] if not u.find_spec(m)))' "$@"
}

can_run() { # NAME MODULE...
  local missing
  missing=$(absent "${@:2}")
  [[ -z $missing ]] || { record "$1" "NOT RUN" "needs $missing: see --wheels" && false; }
}

limited() { # LOG COMMAND...: until the stage's deadline. It runs as a job, so that our exit ends it.
  local left=$((deadline - SECONDS))
  ((left > 0)) || return 124
  echo "+ ${*:2}" >>"$1"
  timeout --signal=INT --kill-after=$GRACE $left "${@:2}" >>"$1" 2>&1 &
  wait $!
}

judge() { # NAME LOG STATUS
  local tally
  tally=$(grep -saE '[0-9]+ (passed|failed|errors?|skipped|deselected).* in [0-9.]+s' "$2" | tail -n 1)
  tally="at $SECONDS s; ${2##*/}${tally:+; ${tally//=/}}"
  case $3 in
    0) record "$1" passed "$tally" ;;
    124 | 137) record "$1" FAILED "out of time, or killed, $tally" ;;
    *) record "$1" FAILED "status $3 $tally" ;;
  esac
}

run() { # NAME LOG COMMAND...
  limited "$results/$2.log" "${@:3}"
  judge "$1" "$results/$2.log" $?
}

on_gpu() { # FOR_A_GPU FOR_A_REHEARSAL
  if [[ $device == cuda ]]; then echo "$1"; else echo "$2"; fi
}

prepare() {
  deadline=${RESERVED[build]}
  [[ $device == cuda ]] || record rehearsal note "on the CPU: this says nothing about the kernels on a GPU"
  [[ $device == cuda ]] && limited "$results/build.log" nvidia-smi
  [[ -n $wheels ]] && run wheels build "$python" -m pip install --no-index --no-deps --target "$scratch" "$wheels"/*.whl

  pytest=("$python" -m pytest -q -p no:cacheprovider --tb=short)
  # Most of a test's time is Triton compiling on one core. The workers share its cache.
  spread=(env OMP_NUM_THREADS=1 "${pytest[@]}" -n logical --maxprocesses "$(on_gpu 16 2)")
  if [[ -n $(absent xdist) ]]; then
    record xdist "left out" "needs pytest-xdist, so Triton compiles on one core"
    spread=("${pytest[@]}")
  fi
  # `graphuq info` reads the package's metadata.
  can_run metadata setuptools && run metadata build "$python" setup.py -q egg_info --egg-base "$scratch"
}

build() {
  if command -v cmake >/dev/null; then
    can_run build setuptools && run build build "$python" setup.py build_ext --inplace
  elif compgen -G 'kernels/graphuq_kernels/cpu/*.so' >/dev/null; then
    record build "left out" "needs cmake, so the CPU libraries already here are used"
  else
    record build "NOT RUN" "needs cmake: see --wheels. Whatever uses the CPU kernels will fail"
  fi
  local missing
  missing=$(absent typer rich)
  if [[ -z $missing ]]; then
    run info build "$python" -m graphuq info
  else
    record info "left out" "needs $missing"
  fi
}

kernels() {
  can_run kernels pytest hypothesis triton || return
  run kernels kernels "${spread[@]}" tests/kernels -k "$(on_gpu triton 'triton and test_grouping and test_cases')"
}

models() {
  can_run models pytest hypothesis numba || return
  local paths # the files with a test that takes the `device` fixture, itself or through another
  mapfile -t paths < <(grep -rlE --include='test_*.py' --exclude-dir=kernels '^def .*[( ]device[,)]' tests)
  run models models "${spread[@]}" "${paths[@]}" -k "$(on_gpu cuda 'cpu and keep_the_dtype')"
}

sanitize() { # TOOL
  local log=$results/$1.log status
  trap 'kill $(jobs -p) 2>/dev/null' EXIT # this runs in a subshell
  # Without torch's cache each tensor is an allocation of its own, so that an overrun shows.
  limited "$log" env PYTORCH_NO_CUDA_MEMORY_CACHING=1 OMP_NUM_THREADS=1 \
    compute-sanitizer --tool "$1" --error-exitcode 99 --report-api-errors no \
    "${pytest[@]}" tests/kernels -k "$(on_gpu 'triton and (mixed or test_cases)' 'baseline and mixed_losses')"
  status=$?
  if grep -qsa 'Device not supported' "$log"; then
    record "$1" "left out" "compute-sanitizer does not support this device or its runtime"
  else
    judge "$1" "$log" $status
  fi
}

sanitizer() {
  if ! command -v compute-sanitizer >/dev/null; then
    record sanitizer "left out" "compute-sanitizer is not on the PATH"
    return
  fi
  can_run sanitizer pytest hypothesis triton || return
  sanitize memcheck &
  sanitize racecheck &
  wait
}

benchmarks() {
  can_run benchmarks pytest pytest_benchmark torch_geometric numba scipy || return
  local options=(benchmarks --device $device --suite "$(on_gpu full smoke)")
  # Every kernel, layer and recipe is checked on many cores first, which compiles what the timed run needs.
  # The largest graphs wait for that run: several at once might not fit.
  if [[ -z $(absent xdist) ]]; then
    deadline=$((SECONDS + (deadline - SECONDS) / 2)) run checks benchmarks env TORCHINDUCTOR_COMPILE_THREADS=1 \
      "${spread[@]}" "${options[@]}" --benchmark-disable -k "${cases:+($cases) and }not generated-1"
  fi
  run benchmarks benchmarks "${pytest[@]}" "${options[@]}" -k "$cases" --seconds "$(on_gpu 0.1 0)" \
    --results "$results/benchmarks.json"
}

prepare
for ((index = 0; index < ${#STAGES[@]}; index++)); do
  [[ " ${chosen[*]} " == *" ${STAGES[index]} "* ]] || continue
  deadline=$LAST_SECOND
  for later in "${STAGES[@]:index+1}"; do
    [[ " ${chosen[*]} " == *" $later "* ]] && deadline=$((deadline - RESERVED[$later]))
  done
  "${STAGES[index]}"
done

echo
[[ -s $results/benchmarks.json ]] && "$python" -m benchmarks.render "$results/benchmarks.json"
printf '\nSummary after %d s; the logs are in %s\n' $SECONDS "$results"
cat "$results/summary.txt"
! grep -qE '^[a-z-]+ +(FAILED|NOT RUN) ' "$results/summary.txt"
