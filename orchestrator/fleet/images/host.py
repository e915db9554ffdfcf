"""The host's pip settings and CA bundle, as files for the stage that installs the agent.

Only settings that say how to reach an index are carried: a path of the host means nothing in a build.
"""

import configparser
import os
import ssl
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from orchestrator.errors import HermesError
from orchestrator.files.text import as_typed

_INSIDE = "/host"
_ADDRESSES = ("index-url", "extra-index-url", "find-links")
_VERBATIM = ("trusted-host", "proxy", "timeout", "retries")


def host_files() -> dict[str, bytes]:
    return files_for(pip_settings(_config_files(os.environ), os.environ), os.environ)


def pip_settings(files: Iterable[Path], environment: Mapping[str, str]) -> dict[str, str]:
    """As pip merges them: later files win, [install] beats [global], and the environment beats both."""
    parser = configparser.RawConfigParser(strict=False)
    for file in files:
        try:
            parser.read(file, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            # The parser's own message quotes the line, which may hold a password.
            raise HermesError(f"{file} is not a valid pip configuration", fix="Correct the file.") from None
    sections = [section for section in ("global", "install") if parser.has_section(section)]
    pairs = [pair for section in sections for pair in parser.items(section)]
    pairs += [(name[4:], value) for name, value in environment.items() if name.startswith("PIP_")]
    return {key.lower().replace("_", "-").removeprefix("default-"): value for key, value in pairs if value}


def files_for(settings: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, bytes]:
    carried = {key: " ".join(settings.get(key, "").split()) for key in _VERBATIM}
    for key in _ADDRESSES:
        addresses = settings.get(key, "").split()
        carried[key] = " ".join(url for url in addresses if url.startswith(("http://", "https://")))
    bundles = [environment.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")]
    certificates = {
        "cert": [settings.get("cert"), *bundles, ssl.get_default_verify_paths().cafile],
        "client-cert": [settings.get("client-cert")],
    }
    files = {}
    for key, candidates in certificates.items():
        paths = (as_typed(candidate) for candidate in candidates if candidate)
        if found := next(filter(Path.is_file, paths), None):
            files[f"{key}.pem"] = found.read_bytes()
            carried[key] = f"{_INSIDE}/{key}.pem"
    lines = [f"{key} = {value}\n" for key, value in carried.items() if value]
    return {**files, "pip.conf": "".join(["[global]\n", *lines]).encode()}


def _config_files(environment: Mapping[str, str]) -> list[Path]:
    chosen = environment.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    home = Path.home()
    shared = (environment.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    folders = [
        *(Path(folder, "pip") for folder in shared),
        Path("/etc"),
        Path("/Library/Application Support/pip"),
    ]
    if not (chosen and Path(chosen).exists()):
        config = Path(environment.get("XDG_CONFIG_HOME") or home / ".config")
        folders += [home / ".pip", config / "pip", home / "Library/Application Support/pip"]
    files = [folder / "pip.conf" for folder in (*folders, Path(sys.prefix))]
    return [*files, Path(chosen)] if chosen else files
