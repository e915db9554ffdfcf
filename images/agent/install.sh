#!/bin/sh
# Installs $AGENT into a virtual environment of its own, apart from the packages of a project's base.
set -eu
export PIP_CONFIG_FILE=/host/pip.conf PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

python3 -m venv --clear /opt/hermes
/opt/hermes/bin/pip install --no-compile --progress-bar off --constraint /host/constraints.txt "$AGENT"

# pip only warns about an extra that does not exist, and the image's label would then claim it.
/opt/hermes/bin/python - <<'PYTHON'
import os, sys
from importlib.metadata import metadata

known = metadata("hermes-agent").get_all("Provides-Extra") or []
if unknown := sorted(set(os.environ.get("EXTRAS", "").split()) - set(known)):
    sys.exit(f"Hermes Agent has no extra named {', '.join(unknown)}. It has: {', '.join(known)}")
PYTHON
