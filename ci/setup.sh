# Sourced by the other scripts: goes to the repository's root, and puts the pinned tools on PATH.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

tools="$PWD/target/ci-tools"
if ! cmp -s ci/requirements.txt "$tools/requirements.txt"; then
  python3 -m venv --clear "$tools"
  "$tools/bin/pip" install --quiet --disable-pip-version-check -r ci/requirements.txt
  cp ci/requirements.txt "$tools/"
fi
export PATH="$tools/bin:$PATH" PYTHONDONTWRITEBYTECODE=1

step() {
  printf '\n== %s (at %d s)\n' "$*" "$SECONDS"
  "$@"
}
