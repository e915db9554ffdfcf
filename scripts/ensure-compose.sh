#!/usr/bin/env bash
# Returns once the tests can find Compose 2 or later. Debian 12 has only Compose 1, so conda-forge's is next.
set -euo pipefail
. "$(dirname "$0")/system.sh"

PREFIX=.venv/compose

if [ -x $PREFIX/bin/docker-compose ] || docker compose version >/dev/null 2>&1; then
  exit 0
fi
command -v micromamba >/dev/null ||
  stop "Docker Compose is missing" "Install Docker's compose plugin, or micromamba to fetch it into $PREFIX."
echo "Installing Docker Compose into $PREFIX" >&2
micromamba create --quiet --yes --prefix "$PWD/$PREFIX" --channel conda-forge docker-compose
