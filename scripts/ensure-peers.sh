#!/usr/bin/env bash
# Installs the peers of `make bench`: Hermes Agent, in .cache/bench, and Compose.
set -euo pipefail
. "$(dirname "$0")/system.sh"
peers="$PWD/.cache/bench"
version=$(.venv/bin/python -c 'from orchestrator.agent.releases import DEFAULT_RELEASE; print(DEFAULT_RELEASE)')

if [ ! -x "$peers/agent/bin/hermes" ]; then
  .venv/bin/python -m venv "$peers/agent"
  "$peers/agent/bin/pip" install --quiet --constraint "images/agent/constraints-$version.txt" "hermes-agent==$version"
fi
bash "$(dirname "$0")/ensure-compose.sh"
