"""The one rule for what a secret is, and the mask that keeps secrets out of what we show or log.

A value is judged by its name, by its shape, and by the `Place` where it stands. No other module has a list
of names or shapes. Plain words pass, since masking them would garble ordinary text.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from enum import IntEnum

from orchestrator.agent import layout
from orchestrator.agent.auth import read_json
from orchestrator.agent.config import AgentConfig
from orchestrator.agent.memory_identity import SETTINGS_FILES
from orchestrator.errors import HermesError

_APART = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"  # as in DB_PASS and dbPass, but not in bypass
_NAME = (
    rf"(?:(?P<password>(?i:passw(?:or)?d|passphrase)|{_APART}(?i:pass|pwd?))|{_APART}(?i:pat|auth)"
    r"|(?i:token|secret|authorization|credentials?|cookie|(?:api|access|secret|private)[_.-]?key|key-data)"
    r"|(?P<vague>(?i:key)))"
)
SECRET_NAME = re.compile(rf"{_NAME}[sS]?$")
_NAME_HINT = re.compile("secret|pass|pw|auth|pat|token|key|credential|cookie|://")
_PUBLIC_NAME = re.compile("public|publishable", re.I)
_HARMLESS_NAME = re.compile(r"(BASE_URL|MODEL|TIMEZONE|TZ|_(DIR|PATH|CWD|HOST|USERS|CHANNEL))$")
_ID_NAME = re.compile(r"(?<![A-Z])(ID|SHA\d*|COMMIT|HASH|DIGEST|VERSION|RELEASE|IMAGE|TAG)$")
URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
MASK = "[redacted]"
_LONG = 12
_MIN_LENGTH = 6
_PASSPHRASE_LENGTH = 16
_STOCK_PASSWORDS = (
    "password", "secret", "mysecretpassword", "default", "testing", "development", "docker",
    "postgres", "postgresql", "mariadb", "mongodb", "minioadmin", "rabbitmq", "elastic", "hermes",
    "enabled", "disabled", "required", "optional",
)  # fmt: skip
# Each shape has the length of a real token, or None if projects publish such tokens. Most start with plain
# text, which is sought many times faster than one pattern for them all.
_TOKENS = {re.compile(shape): length for shape, length in {
    r"gh[pousr]_[A-Za-z0-9]{20,}": 40, r"github_pat_\w{20,}": 71, r"glpat-[\w-]{20,}": 26,
    r"npm_[A-Za-z0-9]{36}": 40, r"pypi-AgE[\w-]{50,}": 58, r"xox[a-z]-[\w-]{10,}": 50,
    r"sk_live_[A-Za-z0-9]{24,}": 32, r"rk_live_[A-Za-z0-9]{24,}": 32, r"AKIA[A-Z2-7]{16}\b": 20,
    r"sk-(?<![\w-]sk-)(?=[\w-]*[\dA-Z])[\w-]{20,}": 35, r"AGE-SECRET-KEY-1[A-Z0-9]{58}": 74,
    r"AIza[\w-]{20,}": None, r"(?<![\w:.-])(?:bot)?\d{5,}:[\w-]{30,}": None,
}.items()}  # fmt: skip
_PRIVATE_KEY = re.compile(
    r"(?:PRIVATE KEY(?: BLOCK)?-----|Private-Lines: \d+)(?:\s|\\[rn]|[\w-]{1,20}: .{1,80}\n){1,200}"
    r"((?:[A-Za-z0-9+/=]{40,}(?:\s|\\[rn])*)+)"
)
_SETTING = re.compile(  # NAME=, "name":, <name>, and the password of a .netrc
    r"""(?<![\w.-])([\w.-]+)(?:["']?[ \t]*(?:=>?|:(?!//))|>|(?<=\bpassword)(?=\s+\S+(?:$|\s+login)))\s*"""
)
_VALUE = re.compile(r"""["“]([^"”]*)["”]|['‘`]([^'’`]*)['’`]|(.*?)[\s,;]*(?:\s#|</|$)""")
_LONGEST_VALUE = 4096
_NOT_A_SECRET = re.compile(
    r"""
      .*\$\{.*}.* | \$[A-Z_]+ | <.*> | \{\{.*}}       # a reference, or a blank to fill in
    | (?i:(ctrl|control|alt|option|shift|cmd|super|meta)\+[\w+]+)  # a keyboard shortcut
    | (~|\.\.?)/.* | /[a-z0-9_./-]+ | /.*\.[a-z]+     # the path of a key file
    | [~^<>=v]*\d{1,3}(\.[\dx]{1,3}){1,2}(-[a-z]+[\d.]*)?  # a version, as of the package js-tokens
    | ([a-z0-9]{1,8}[-_])*((?P<filler>.)(?P=filler){3,}|abc123|12345?6?)  # sk-xxxx, token-abc123
    """,
    re.VERBOSE,
)
_WORD = re.compile(r"(?!.*(?i:[^aeiouy]{5}))([A-Z]?[a-z]*|[A-Z]+)")
_PLACEHOLDER = re.compile(
    r"(\b|_)(your|local|dummy|placeholder|example|fake|unused|change.?me|no.?key|not.?(needed|required))",
    re.I,
)
_FILLER = re.compile(r"(?i:example)|(.)\1{5}|123456|(?i:abcdef)")
_DUMMY = re.compile(r"(?<![a-z])(?:test|dummy|fake|mock|example|sample|dev|changeme|xxx)", re.I)
_VARIABLE = re.compile(r"\$\{[^}]*}")
_ASSIGNED = re.compile(rf"""{_NAME}["']?(=|: *)["']?(?P<value>[^&"']*)""")
_KEYWORD = re.compile(r"(?i:bearer|basic|token|true|false|none|oauth|--[a-z-]+|\d{,3}|(~|\.)?/[a-z_./-]+)?")
_READABLE = re.compile(r"(?!.*(?i:[^aeiouy]{7}))([A-Z]?[a-z]{,20}|[A-Z]{,12})\d?|\d{,5}")


class Place(IntEnum):
    """Where a value stands. In each place more counts as a secret than in the one before."""

    DATA = 1
    """Any file, in which `key` may mean anything and a `password` may be a label."""
    SETTINGS = 2
    """Every name of a secret counts."""
    CREDENTIALS = 3
    """A file such as .env. A generated value counts under any name."""
    PRIVATE = 4
    """A profile's .env, or an MCP server's variables. So does any long value but plain words."""


def is_secret(value: str, name: str = "") -> bool:
    """Tell whether a value that is stored like a credential, under this name, is one.

    Local servers take dummy keys such as `ollama`, and settings such as `record_key` hold no credential.
    So short plain words and numbers count only if they are named a password.
    """
    is_password = bool((named := SECRET_NAME.search(name)) and named["password"])
    if len(value) < _MIN_LENGTH or _NOT_A_SECRET.fullmatch(value):
        return False
    if re.fullmatch(r"[\d.]{,11}", value):
        return is_password and not _FILLER.search(value)
    if not all(map(_WORD.fullmatch, re.split(r"[-_. ]", value))):
        return True
    if _PLACEHOLDER.search(value) or value.lower() in _STOCK_PASSWORDS:
        return False
    return len(value) >= _PASSPHRASE_LENGTH or is_password


def is_generated(text: str) -> bool:
    """Tell whether a text has a long word in which digits and letters keep changing places."""
    words = re.findall(r"[A-Za-z0-9+]{14,}", text)
    return any(len(re.findall(r"\d[A-Za-z]", word)) >= 2 and not _FILLER.search(word) for word in words)


def is_dummy(value: str) -> bool:
    """Tell whether a value says that it is made up. It is masked all the same, but holds no file back."""
    return bool(_DUMMY.search(value))


def is_credential(name: str, text: str) -> bool:
    """Tell whether text must not stand in a shared file, be it a dummy. The agent's own ${NAME} may."""
    text = _VARIABLE.sub("", text)
    is_named = re.search(f"{_NAME}$", name)
    values = [found["value"] for found in _ASSIGNED.finditer(text)] + [text] * bool(is_named)
    is_set = not all(_KEYWORD.fullmatch(value.strip()) for value in values)
    return is_set or bool(URL_PASSWORD.search(text)) or holds_token(text)


def may_be_secret(name: str, text: str) -> bool:
    """Tell whether text is anything but plain words, numbers, paths and addresses."""
    rest = _VARIABLE.sub("", text)
    if is_credential(name, text):
        return True
    if re.fullmatch(r"--?[a-z-]+|[\d,-]{,15}", rest):  # a flag, or a chat's id
        return False
    is_suspect = re.search(r"(?i:secret|token|passw|bearer +\S)|://.*[?@#]", rest)
    return bool(is_suspect) or not all(map(_READABLE.fullmatch, re.split(r"[\W_]", rest)))


def holds_token(text: str) -> bool:
    """Tell whether text holds something with the shape of a well-known token."""
    return Redactor()(text) != text


def keys_in(text: str) -> Iterator[str]:
    """Yield what is a secret wherever it stands: whole tokens, and each line of a private key."""
    for shape, length in _TOKENS.items():
        if length:
            yield from (one for one in shape.findall(text) if len(one) >= length and not _FILLER.search(one))
    for body in _PRIVATE_KEY.findall(text) if "PRIVATE KEY" in text or "Private-Lines" in text else ():
        yield from filter(None, re.split(r"\s|\\[rn]", body))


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
        for shape in _TOKENS if self._lookalikes else ():
            text = shape.sub(lambda found: MASK if is_secret(found[0]) else found[0], text)
        return text


def secrets_of(agent_config: AgentConfig) -> list[str]:
    """Return the real secrets in a profile's settings."""
    settings = [agent_config.env, agent_config.config, read_json(agent_config, layout.AUTH)]
    for name in SETTINGS_FILES:
        with suppress(HermesError):  # the agent cannot read a broken one either
            settings.append(read_json(agent_config, name))
    return secrets_in(settings)


def secrets_in(node: object, place: Place = Place.SETTINGS, name: str = "") -> list[str]:
    """Return the real secrets in a value, or in nested tables and lists."""
    if isinstance(node, dict):
        return [one for key, value in node.items() for one in secrets_in(value, place, str(key))]
    if isinstance(node, list):
        return [one for value in node for one in secrets_in(value, place, name)]
    return list(dict.fromkeys(_in_value(name, node, place))) if isinstance(node, str) else []


def secrets_in_text(text: str, place: Place) -> Iterator[str]:
    """Yield the real secrets that a text sets, in whatever format. It need not parse."""
    for line in text.splitlines():
        if place >= Place.CREDENTIALS or _NAME_HINT.search(line.lower()):
            yield from filter(is_secret, URL_PASSWORD.findall(line))
            for setting in _SETTING.finditer(line):
                if place >= Place.CREDENTIALS or SECRET_NAME.search(setting[1]):
                    yield from _in_rest(
                        setting[1], line[setting.end() : setting.end() + _LONGEST_VALUE], place
                    )


def secrets_in_url(url: str) -> list[str]:
    """Return a URL's password, alone and as user:password, and each long part of it that has a digit."""
    parts = re.split(r"[/?&=@#:]", url)
    random = [part for part in parts if len(part) >= _LONG and "." not in part and re.search(r"\d", part)]
    return [*filter(is_secret, URL_PASSWORD.findall(url)), *re.findall(r"://([^/:@]*:[^/@]+)@", url), *random]


def holds_secret(chunks: Iterable[bytes], secrets: Collection[str]) -> bool:
    """Tell whether a stream of bytes holds one of the secrets, as UTF-8 or UTF-16."""
    needles = [secret.encode(encoding) for secret in secrets for encoding in ("utf-8", "utf-16-le")]
    overlap, window = max(map(len, needles), default=1), b""
    for chunk in chunks:
        window = window[-overlap:] + chunk
        if any(needle in window for needle in needles):
            return True
    return False


def _in_rest(name: str, rest: str, place: Place) -> Iterator[str]:
    """Look at the value that starts the rest of a line. Without quotes it may end early, or with the line."""
    double, single, bare = next(_VALUE.finditer(rest)).groups("")
    yield from _in_value(name, double + single + bare, place)
    first = re.split(r"""[\s,;&"'}]""", bare)[0]
    if first != bare and not first.isalpha() and "{" not in first:
        yield from _in_value(name, first, place)


def _in_value(name: str, text: str, place: Place) -> Iterator[str]:
    yield from filter(is_secret, URL_PASSWORD.findall(text))
    if _PUBLIC_NAME.search(name):
        return
    value, named = re.sub(r"^(Bearer|Basic|Token) ", "", text.strip()), SECRET_NAME.search(name)
    if named and place == Place.DATA and (named["vague"] or re.search(r"[\s(\[{]|://", value)):
        return
    is_open = place >= Place.CREDENTIALS and not _HARMLESS_NAME.search(name)
    is_long = is_open and place == Place.PRIVATE and len(value) >= _LONG
    if (named or is_long) and is_secret(value, name):
        yield value
    if named or (is_open and not _ID_NAME.search(name)):  # also one cookie of several, or a webhook's end
        parts = re.split(r"[\s/?&=@#:;,]" if "://" in value else r"""[\s&=;,"']""", value)
        yield from (part for part in parts if is_generated(part) and is_secret(part))
    if named:
        yield from re.findall(r"\n([\w+/=]{40,})", text)  # the lines of a PEM key
