# Sourced by ci/arm: builds the tests for arm64, and runs them on the virtual machine.

built="$work/build/$target"

build_tests() {
  export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
  cargo test --locked -p forkcheck --lib --tests --no-run --message-format json-render-diagnostics \
    --target "$target" --profile emulated --target-dir "$work/build" |
    grep -oP '"test":true},"features".*"executable":"\K[^"]+' | sort >"$work/tests.txt"
  # The machine has no Rust.
  mkdir -p "$built/tmp"
  rustc -O --edition=2024 --target "$target" -Clinker=aarch64-linux-gnu-gcc \
    harness/tests/fixtures/forking.rs -o "$built/tmp/forking"
}

# run_tests PROGRAM [FILTER...]: the tests have their paths built in, so the machine gets the same ones.
run_tests() {
  local program=$1 share="$work/share"
  shift
  rm -rf "$share"
  mkdir -p "$share/results"
  { git ls-files --cached --others --exclude-standard | sed "s|^|$PWD/|"; cat "$work/tests.txt"; echo "$built/tmp"; } |
    tar --create --absolute-names --files-from - --file "$share/files.tar"
  cp "$work/tests.txt" ci/arm_guest/job "$share"
  cp "$program" "$share/forkcheck"
  printf '%s\n' "$PWD/harness" "$built/emulated/forkcheck" "$@" >"$share/arguments"
  for machine in $(seq "$(nproc)"); do
    boot "$share" | while read -r line; do echo "machine $machine, at $SECONDS s: $line"; done &
  done
  wait
  summarise "$share"
}

# Fails unless the machines came to the end of the tests, a test has run, and each has passed.
summarise() {
  local passed=0 failed=0
  [ -n "$(ls "$1/results")" ] || { echo "No test has run." >&2; return 1; }
  for result in "$1"/results/*/; do
    if [ -e "$result/passed" ]; then
      passed=$((passed + 1))
    else
      failed=$((failed + 1))
      echo "== FAILED $(basename "$result")"
      cat "$result/output" || true
    fi
  done
  echo "$passed passed and $failed failed, at $SECONDS s"
  [ -e "$1/finished" ] && [ "$failed" = 0 ]
}
