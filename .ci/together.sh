# For scripts that have a folder in $work, and call `stop_jobs` at their exit.

# Runs the named functions at once, each in a process group of its own, and prints their output.
together() {
  local step failed=0 pids=()
  set -m
  for step; do
    { "$step"; echo "done at $SECONDS s"; } </dev/null &>"$work/$step.log" &
    pids+=($!)
  done
  set +m
  for step; do
    wait "${pids[0]}" || failed=1
    pids=("${pids[@]:1}")
    echo "== $step"
    tail -n 300 "$work/$step.log"
  done
  return $failed
}

stop_jobs() {
  for job in $(jobs -p); do kill -- "-$job" || true; done 2>/dev/null
  wait
}
