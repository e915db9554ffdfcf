#!/usr/bin/env bash
# Returns once the tests can find a git with reftable, 2.45 or later. Debian 12 has 2.39, so conda-forge's is next.
set -euo pipefail
. "$(dirname "$0")/system.sh"

PREFIX=.venv/git

if [ -x $PREFIX/bin/git ] || [[ $(git init -h 2>&1 || true) == *ref-format* ]]; then
  exit 0
fi
command -v micromamba >/dev/null ||
  stop "this git lacks reftable" "Install git 2.45 or later, or micromamba to fetch it into $PREFIX."
echo "Installing a newer git into $PREFIX" >&2
micromamba create --quiet --yes --prefix "$PWD/$PREFIX" --channel conda-forge 'git>=2.45'
