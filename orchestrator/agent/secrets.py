"""Keeps secrets out of text that we show or log. The agent writes a rejected token to its log in clear."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from orchestrator.agent import layout
from orchestrator.agent.auth import read_json
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.memory_identity import SETTINGS_FILES
from orchestrator.errors import HermesError

SECRET_NAME = re.compile(r"(key|token|secret|password|passwd|authorization|credentials?)s?$", re.I)
URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
MASK = "[redacted]"
_MIN_LENGTH = 6
_PASSPHRASE_LENGTH = 16
_STOCK_PASSWORDS = (
    "password", "secret", "mysecretpassword", "default", "testing", "development", "docker",
    "postgres", "postgresql", "mariadb", "mongodb", "minioadmin", "rabbitmq", "elastic", "hermes",
)  # fmt: skip
_TOKEN_SHAPES = re.compile(
    r"(?<![\w:.-])(?:bot)?\d{5,}:[\w-]{30,}|\bsk-(?=[\w-]*[\dA-Z])[\w-]{20,}|\bxox[a-z]-[\w-]{10,}"
)
_NOT_A_SECRET = re.compile(
    r"""
      .*\$\{.*}.* | \$[A-Z_]+ | <.*> | \{\{.*}}       # a reference, or a blank to fill in
    | (?i:(ctrl|control|alt|option|shift|cmd|super|meta)\+[\w+]+)  # a keyboard shortcut
    | (~|\.\.?)/.* | /[a-z0-9_./-]+ | /.*\.[a-z]+     # the path of a key file
    | [\d.]{,11}                                      # a number, as in MAX_TOKENS
    | ([a-z0-9]{1,8}[-_])*((?P<filler>.)(?P=filler){3,}|abc123|12345?6?)  # sk-xxxx, token-abc123
    """,
    re.VERBOSE,
)
_WORD = re.compile(r"(?!.*(?i:[^aeiouy]{5}))([A-Z]?[a-z]*|[A-Z]+)")
_PLACEHOLDER = re.compile(
    r"(\b|_)(your|local|dummy|placeholder|example|fake|unused|change.?me|no.?key|not.?(needed|required))",
    re.I,
)


def is_secret(value: str, name: str = "") -> bool:
    """Tell whether a value that is stored like a credential, under this name, is one.

    Local servers take dummy keys such as `ollama`, and settings such as `record_key` hold no credential.
    Masking those would garble ordinary text. So short plain words count only if they are named a password.
    """
    if len(value) < _MIN_LENGTH or _NOT_A_SECRET.fullmatch(value):
        return False
    if not all(map(_WORD.fullmatch, re.split(r"[-_. ]", value))):
        return True
    if _PLACEHOLDER.search(value) or value.lower() in _STOCK_PASSWORDS:
        return False
    return len(value) >= _PASSPHRASE_LENGTH or name.lower().endswith(("password", "passwd"))


class Redactor:
    """Masks known secrets in text. With `lookalikes`, it also masks whatever is shaped like a token."""

    def __init__(self, secrets: Iterable[str] = (), *, lookalikes: bool = True) -> None:
        self._secrets: set[str] = set()
        self._lookalikes = lookalikes
        self.add(*secrets)

    def add(self, *secrets: str) -> None:
        """Mask these too, from now on. One of under six characters is ignored."""
        self._secrets |= {secret for secret in secrets if len(secret) >= _MIN_LENGTH}
        # Grouped by first character, or each position of a text would be tried against every secret.
        endings = defaultdict(list)
        for secret in sorted(self._secrets, key=len, reverse=True):
            endings[secret[0]].append(re.escape(secret[1:]))
        groups = (f"{re.escape(first)}(?:{'|'.join(rest)})" for first, rest in endings.items())
        self._known = re.compile("|".join(groups) or "(?!)")

    def __call__(self, text: str) -> str:
        text = self._known.sub(MASK, text)
        if self._lookalikes:
            return _TOKEN_SHAPES.sub(lambda found: MASK if is_secret(found[0]) else found[0], text)
        return text


def secrets_of(agent_config: AgentConfig) -> list[str]:
    """Return the real secrets in a profile's settings."""
    settings = [agent_config.env, agent_config.config, read_json(agent_config, layout.AUTH)]
    for name in SETTINGS_FILES:
        with suppress(HermesError):  # the agent cannot read a broken one either
            settings.append(read_json(agent_config, name))
    return secrets_in(settings)


def secrets_in(settings: object) -> list[str]:
    """Return the real secrets in nested tables and lists."""
    return [value for value, name in _credentials_in(settings) if is_secret(value, name)]


def holds_secret(chunks: Iterable[bytes], secrets: Collection[str]) -> bool:
    """Tell whether a stream of bytes holds one of the secrets, as UTF-8 or UTF-16."""
    needles = [secret.encode(encoding) for secret in secrets for encoding in ("utf-8", "utf-16-le")]
    overlap, window = max(map(len, needles), default=1), b""
    for chunk in chunks:
        window = window[-overlap:] + chunk
        if any(needle in window for needle in needles):
            return True
    return False


def _credentials_in(node: object, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield each value that may be a credential, with the name of its setting."""
    if isinstance(node, dict):
        for key, value in node.items():
            yield from _credentials_in(value, str(key))
    elif isinstance(node, list):
        for value in node:
            yield from _credentials_in(value, name)
    elif isinstance(node, str):
        if SECRET_NAME.search(name) and not re.search("public|publishable", name, re.I):
            yield re.sub(r"^(Bearer|Basic|Token) ", "", node.strip()), name
            yield from ((line, name) for line in re.findall(r"\n([\w+/=]{40,})", node))  # of a PEM key
        yield from ((password, "") for password in URL_PASSWORD.findall(node))
