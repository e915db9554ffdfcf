"""Tells which files of a workspace's copy a `setup` depends on, and what they hold."""

import hashlib
import re
import tarfile
from collections.abc import Collection
from pathlib import PurePosixPath
from posixpath import dirname, splitext

from pathspec import GitIgnoreSpec

from orchestrator.agent import layout
from orchestrator.digest import short_digest
from orchestrator.errors import UsageError

_USUAL = {
    "Python": "pyproject.toml setup.py setup.cfg *requirements*.txt *requirements*.in **/requirements/*.txt "
    "*constraints*.txt Pipfile pylock*.toml uv.toml poetry.toml environment.y*ml .python-version",
    "Node": "package.json package-lock.json npm-shrinkwrap.json pnpm-lock.yaml pnpm-workspace.yaml .npmrc "
    ".yarnrc .yarnrc.yml bun.lockb deno.json .nvmrc .node-version",
    "Go and Rust": "go.mod go.sum go.work Cargo.toml rust-toolchain rust-toolchain.toml",
    "JVM": "pom.xml *.gradle *.gradle.kts gradle.properties gradle.lockfile libs.versions.toml build.sbt",
    ".NET": "*.csproj *.fsproj packages.lock.json Directory.Packages.props global.json",
    "others": "*.lock Gemfile *.gemspec composer.json mix.exs pubspec.yaml Package.swift Package.resolved "
    "conanfile.* vcpkg.json .tool-versions mise.toml",
}
_WORD = re.compile(r"""[^\s"'=;&|<>()`]+""")
_QUOTED = re.compile(r"""(["'])(.+?)\1""")


class SetupInputs:
    """The files of one copy, as one `setup` depends on them."""

    def __init__(self, copy: tarfile.TarFile, setup: str, patterns: Collection[str] | None) -> None:
        """Without `patterns`, the inputs are the usual manifests and the files that the command names."""
        self._copy = copy
        self._files = {member.name: member for member in copy if not member.isdir()}
        try:
            spec = GitIgnoreSpec.from_lines(
                " ".join(_USUAL.values()).split() if patterns is None else patterns
            )
        except ValueError as error:
            fix = "Write each as a line of a .gitignore."
            raise UsageError("`setup_inputs` has a pattern that is not valid", str(error), fix) from None
        self.names = set(spec.match_files(self._files))
        if patterns is None:
            words = (*_WORD.findall(setup), *(text for _, text in _QUOTED.findall(setup)))
            paths = (str(PurePosixPath(word.removeprefix(f"{layout.WORKSPACE}/"))) for word in words)
            self.names |= self._files.keys() & paths

    def digest(self) -> str:
        return self._digest(self.names)

    def digest_of_read(self, read: Collection[str]) -> str:
        """Digest more files, and the names of their like: a build that read a/x.c may want a new a/y.c."""
        kinds = set(map(_kind, read))
        alike = sorted(name for name in self._files if _kind(name) in kinds) if kinds else []
        return short_digest(repr((self._digest(read), alike)), 32)

    def _digest(self, names: Collection[str]) -> str:
        return short_digest(repr([(name, self._content(name)) for name in sorted(names)]), 32)

    def _content(self, name: str) -> tuple[int, str] | None:
        if (member := self._files.get(name)) is None:
            return None
        file = self._copy.extractfile(member) if member.isfile() else None
        return member.mode, hashlib.sha256(file.read()).hexdigest() if file else member.linkname


def _kind(name: str) -> tuple[str, str]:
    return dirname(name), splitext(name)[1] or name
