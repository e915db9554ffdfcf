#!/usr/bin/env bash
# Puts llama.cpp and a small model into .cache/model, for `make test-model`.
set -euo pipefail
. "$(dirname "$0")/system.sh"
tools="$PWD/.cache/model"

if [ ! -x "$tools/llama/bin/llama-server" ]; then
  command -v micromamba >/dev/null || stop "llama.cpp comes from conda-forge" "Install micromamba, then run make again."
  micromamba create --yes --quiet --prefix "$tools/llama" --channel conda-forge llama.cpp
fi
if [ ! -f "$tools/smollm2-1.7b.gguf" ]; then
  .venv/bin/python -m venv "$tools/venv"
  "$tools/venv/bin/pip" install --quiet gguf huggingface-hub safetensors
  "$tools/venv/bin/python" tests/model/fetch_model.py "$tools/wide.part"
  "$tools/llama/bin/llama-quantize" "$tools/wide.part" "$tools/model.part" Q8_0
  rm "$tools/wide.part"
  mv "$tools/model.part" "$tools/smollm2-1.7b.gguf"
fi
