#!/usr/bin/env bash
# Makes .venv with $PYTHON, unless a working one is there.
set -euo pipefail
. "$(dirname "$0")/system.sh"

[ -x .venv/bin/pip ] && .venv/bin/python -c '' 2>/dev/null && exit 0

"$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
  stop "$PYTHON is not Python 3.11 or newer" "Name one that is: make PYTHON=python3.12 ..."
if is_debian && ! "$PYTHON" -c 'import ensurepip' 2>/dev/null; then
  bash "$(dirname "$0")/ensure-packages.sh" "$("$PYTHON" -c 'import sys; print("python3.%d-venv" % sys.version_info[1])')"
fi
echo "Making the virtual environment .venv" >&2
"$PYTHON" -m venv --clear .venv
