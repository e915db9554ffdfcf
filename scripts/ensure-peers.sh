#!/usr/bin/env bash
# Puts Hermes Agent and Compose into .cache/bench, for `make bench`.
set -euo pipefail
. "$(dirname "$0")/system.sh"
peers="$PWD/.cache/bench"
version=$(.venv/bin/python -c 'from orchestrator.agent.layout import VERSION; print(VERSION)')

if [ ! -x "$peers/agent/bin/hermes" ]; then
  .venv/bin/python -m venv "$peers/agent"
  "$peers/agent/bin/pip" install --quiet --constraint "images/agent/constraints-$version.txt" "hermes-agent==$version"
fi
if [ ! -x "$peers/compose/bin/docker-compose" ]; then
  command -v micromamba >/dev/null || stop "Compose comes from conda-forge" "Install micromamba, then run make again."
  micromamba create --yes --quiet --prefix "$peers/compose" --channel conda-forge docker-compose
fi
