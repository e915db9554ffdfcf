#!/usr/bin/env bash
# ensure-packages.sh PACKAGE...: installs those that are missing. A program of the same name will do.
set -euo pipefail
. "$(dirname "$0")/system.sh"

missing=()
for package in "$@"; do
  PATH="$PATH:/usr/sbin" command -v "$package" >/dev/null || missing+=($(missing_packages "$package"))
done
[ ${#missing[@]} -gt 0 ] || exit 0

is_debian || stop "missing: ${missing[*]}" "Install with your system's package manager, then run make again."
confirm "Missing: ${missing[*]}. This will install them with apt-get." "sudo apt-get install ${missing[*]}"
install_packages "${missing[@]}"
