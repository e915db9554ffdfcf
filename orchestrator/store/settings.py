"""settings.toml, the machine's settings, and the tables that profile.toml has in common with it.

Every key has a default. The parsers for single values come first, since the tables are built from them.
"""

import re
from contextlib import suppress
from decimal import Decimal
from ipaddress import IPv4Network, ip_address
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from orchestrator.engines.kubernetes.cluster import Cluster
from orchestrator.engines.spec import Resources
from orchestrator.errors import did_you_mean
from orchestrator.files.schema import Bytes, Model, Seconds, Words, read_toml, table, validate

MAX_CONCURRENCY = 12
INTERNET = "internet"
PRESETS = {
    "openai": ("api.openai.com",),
    "anthropic": ("api.anthropic.com",),
    "openrouter": ("openrouter.ai",),
    "gemini": ("generativelanguage.googleapis.com",),
    "deepseek": ("api.deepseek.com",),
    "xai": ("api.x.ai",),
    "nous": ("*.nousresearch.com",),
    "telegram": ("api.telegram.org",),
    "discord": ("discord.com", "*.discord.gg", "cdn.discordapp.com", "media.discordapp.net"),
    "slack": ("slack.com", "*.slack.com"),
    "whatsapp-cloud": ("graph.facebook.com", "lookaside.fbsbx.com"),
    "feishu": ("*.feishu.cn", "*.larksuite.com"),
    "dingtalk": ("*.dingtalk.com",),
    "line": ("api.line.me", "api-data.line.me"),
    "sms": ("api.twilio.com",),
    "github": ("github.com", "*.github.com", "*.githubusercontent.com"),
}
_MAX_HOSTS = 500
_HOST = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.)+[a-z0-9-]{1,63}")
_THIS_MACHINE = re.compile(r"(.*\.)?(localhost|docker\.internal|containers\.internal)")
# A comma counts only between thousands: "$2,50" is not $250.
_NUMBER = r"([1-9]\d{0,2}(?:[,_]\d{3}){1,4}|\d{1,15})(\.\d{1,6})?"
_SCALES = {None: 1, "k": 10**3, "m": 10**6}


def read_amount(value: object) -> int | str:
    """Parse a budget as users write it, into a number of tokens or dollars in the form "$2.50"."""
    text = str(value).strip().lower()
    if match := re.fullmatch(rf"\$ ?{_NUMBER}", text) or re.fullmatch(rf"{_NUMBER} ?(?:\$|usd)", text):
        if dollars := _value(match):
            return f"${dollars.normalize():f}" if dollars != round(dollars, 2) else f"${dollars:.2f}"
    elif (match := re.fullmatch(rf"{_NUMBER} ?([km])?(?: ?tokens)?", text)) and (match[3] or not match[2]):
        tokens = int(_value(match) * _SCALES[match[3]])
        if tokens > 0:
            return tokens
    raise ValueError("should be tokens, such as 50000 or 2m, or dollars, such as '$2' (with the quotes)")


def _value(match: re.Match[str]) -> Decimal:
    return Decimal(re.sub("[,_]", "", match[1]) + (match[2] or ""))


def allowed_hosts(entries: tuple[str, ...]) -> tuple[str, ...]:
    """Return the hosts of an allow-list, with its presets expanded."""
    return tuple(dict.fromkeys(host for entry in entries for host in PRESETS.get(entry, (entry,))))


def _egress(value: object) -> object:
    """Parse what agents may reach outside: "internet", "open", "none", or a list of hosts and presets."""
    return _word_or_hosts(value, (INTERNET, "open", "none"))


def _task_network(value: object) -> object:
    """Parse what a subagent may reach. A bare name may be a service, which only its profile can tell."""
    return _word_or_hosts(value, ("model", "profile"), bare_names=True)


def _word_or_hosts(value: object, choices: tuple[str, ...], *, bare_names: bool = False) -> object:
    entries = [value] if isinstance(value, str) else value
    if not isinstance(entries, list | tuple) or not all(isinstance(entry, str) for entry in entries):
        raise ValueError(f"should be {_either(choices)}, or a list of hosts")
    if len(entries) > _MAX_HOSTS:
        raise ValueError(f"should have up to {_MAX_HOSTS} entries; *.example.com covers many hosts")
    words = [entry.strip().lower().removesuffix(".") for entry in entries]
    if len(words) == 1 and words[0] in choices:
        return words[0]
    hosts = tuple(_entry(word, number, choices, bare_names) for number, word in enumerate(words, 1))
    if INTERNET in hosts and any(host.startswith("*.") for host in hosts):
        raise ValueError('cannot have a * beside "internet", which has every public host; name the others')
    return hosts


def _either(choices: tuple[str, ...]) -> str:
    *others, last = (f'"{choice}"' for choice in choices)
    return f"{', '.join(others)} or {last}"


def _entry(word: str, number: int, choices: tuple[str, ...], bare_names: bool) -> str:
    """Check one entry of a list of hosts. Errors give its number, since a pasted URL may hold a token."""
    if word in PRESETS or word == INTERNET:
        return word
    with suppress(UnicodeError):
        word = word.encode("idna").decode()
    if _is_this_machine(word):
        raise ValueError(f"entry {number} names this machine, where the other profiles have their ports")
    if word in ("open", "none", *choices):
        raise ValueError(f'entry {number} is "{word}", which cannot stand in a list of hosts')
    if bare_names and re.fullmatch(r"[a-z0-9_-]{1,63}", word):
        return word
    if len(word) > 253 or not _HOST.fullmatch(word):
        hint = did_you_mean(word[:80], [*PRESETS, *choices]) or (
            f"The whole setting may also be {_either(choices)}; a container of yours goes in services."
        )
        raise ValueError(
            f'entry {number} should be a preset, or a host such as "api.example.com" or "*.example.com" with '
            f"no scheme, port or path. {hint}".rstrip()
        )
    return word


def _is_this_machine(host: str) -> bool:
    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return bool(_THIS_MACHINE.fullmatch(host))


def _address_range(text: str) -> str:
    if not (pool := IPv4Network(text)).is_private or not 8 <= pool.prefixlen <= 24:
        raise ValueError('should be a private range from /8 to /24, such as "10.214.0.0/16"')
    return text


def _web_address(text: str) -> str:
    if not text.startswith(("http://", "https://")):
        raise ValueError("should start with https:// or http://")
    return text


Amount = Annotated[int | str, BeforeValidator(read_amount)]
Egress = Annotated[Literal["internet", "open", "none"] | tuple[str, ...], BeforeValidator(_egress)]
TaskNetwork = Annotated[Literal["model", "profile"] | tuple[str, ...], BeforeValidator(_task_network)]
PortNumber = Annotated[int, Field(ge=1024, le=65535, strict=True)]


class Budget(Model):
    daily: Amount | None = Field(None, description='The most for a day: tokens, or dollars such as "$2".')
    monthly: Amount | None = Field(None, description="The most for a calendar month.")

    @property
    def is_set(self) -> bool:
        return bool(self.daily or self.monthly)


class Limits(Model):
    memory: Bytes = Field(2 * 2**30, ge=256 * 2**20, description='Memory, such as "2g".')
    cpus: float = Field(2.0, ge=0.1, le=1024, description="Processor cores.")
    pids: int = Field(512, ge=32, description="Processes and threads.")

    def resources(self) -> Resources:
        return Resources(self.memory, self.cpus, self.pids)


class EngineSettings(Model):
    kind: Literal["docker", "kubernetes"] = Field(
        "docker",
        description='What runs the containers: "docker" or "kubernetes". The rest is for the latter.',
    )
    context: str | None = Field(None, description="A context of your kubeconfig; by default the current one.")
    namespace: str = Field(
        "hermesctl",
        pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$",
        description="It must exist. The cap and the bot claims hold over all of it.",
    )
    image: str | None = Field(
        None, min_length=1, description="The agent image in a registry that the nodes can pull from."
    )
    storage_class: str | None = Field(None, description="For profiles' volumes; by default the cluster's.")
    volume_size: Bytes = Field(10 * 2**30, ge=2**28, description='The size of a new volume, such as "10g".')
    access_mode: Literal["ReadWriteOncePod", "ReadWriteOnce"] = Field(
        "ReadWriteOncePod",
        description='Of a new volume. "ReadWriteOnce" is for a driver that lacks the other.',
    )

    def cluster(self) -> Cluster | None:
        """Return the Kubernetes cluster, or None if the engine is Docker."""
        return self.as_cluster() if self.kind == "kubernetes" else None

    def as_cluster(self) -> Cluster:
        """Return the cluster that these settings describe, whichever engine is chosen."""
        return Cluster(**self.model_dump(exclude={"kind"}))


class NetworkSettings(Model):
    egress: Egress = Field(
        "internet",
        description='What agents may reach: "internet", "open", "none", or a list of hosts and presets.',
    )
    services: Words = Field((), description="Containers of yours that join each private network.")
    pool: Annotated[str, AfterValidator(_address_range)] = Field(
        "10.213.0.0/16", description="The range that private networks take their subnets from."
    )
    first_port: PortNumber = Field(8080, description="Where the search for a new profile's port starts.")

    @property
    def is_internet(self) -> bool:
        """Whether it reaches every public address, and of the others only its `hosts`."""
        return self.egress == INTERNET or (isinstance(self.egress, tuple) and INTERNET in self.egress)

    @property
    def is_allow_list(self) -> bool:
        """Whether it reaches its `hosts` alone, through a proxy."""
        return isinstance(self.egress, tuple) and not self.is_internet

    @property
    def has_route_out(self) -> bool:
        return self.egress == "open" or self.is_internet

    @property
    def hosts(self) -> tuple[str, ...]:
        """The hosts that its list names, with the presets expanded."""
        entries = () if isinstance(self.egress, str) else self.egress
        return allowed_hosts(tuple(entry for entry in entries if entry != INTERNET))


class SubagentSettings(Model):
    max_concurrency: int = Field(
        3, ge=1, le=MAX_CONCURRENCY, strict=True, description="The most subagents that work at once."
    )
    model: str | None = Field(None, description="A model for subagents, in place of their profile's.")
    timeout: Seconds = Field(1800, ge=1, le=86400, description="A task's deadline, unless it sets one.")
    max_turns: int = Field(50, ge=1, description="A task's limit on model calls, unless it sets one.")
    retries: int = Field(5, ge=0, le=10, description="Further tries of a model call after a 429 or a 5xx.")
    limits: Limits = table("What each subagent may use.")
    disk: Bytes = Field(20 * 2**30, ge=2**20, description='The most that a task may write, such as "20g".')
    cache_size: Bytes = Field(
        10 * 2**30, ge=0, description='The most that the cached results of `setup` may take, such as "10g".'
    )
    network: TaskNetwork = Field(
        "model",
        description='A task reaches its "model" alone, what its "profile" does, or hosts, unless it says.',
    )


class RelaySettings(Model):
    max_concurrency: int = Field(
        8, ge=1, le=1000, strict=True, description="The most open model calls for an account. Others wait."
    )


class SupervisorSettings(Model):
    alerts: Words = Field(
        (), repr=False, description='Apprise URLs that are told of each incident, such as "ntfys://TOPIC".'
    )
    alert_runs: bool = Field(
        False, description="Whether they are also told when a run ends or has a question."
    )
    ping_url: Annotated[str, AfterValidator(_web_address)] | None = Field(
        None, repr=False, description="A dead man's switch, fetched each minute while all is well."
    )
    page_port: int | None = Field(
        None, ge=1024, le=65535, strict=True, description="The status page's port; by default a free one."
    )


class SnapshotSettings(Model):
    keep_last: int = Field(5, ge=0, strict=True, description="Pruning keeps a profile's newest so many.")
    keep_daily: int = Field(7, ge=0, strict=True, description="It keeps the last one of so many days.")
    keep_weekly: int = Field(4, ge=0, strict=True, description="It keeps the last one of so many weeks.")
    max_size: Bytes = Field(64 * 2**30, ge=2**20, description="The most that an archive may hold, unpacked.")
    restic_repository: str | None = Field(None, description="Where snapshots go, in place of files.")
    restic_password_file: str | None = Field(None, description="A file with that repository's password.")
    age_recipients: Words = Field((), description="Public keys of age. Snapshot files are encrypted to them.")
    age_identity_file: str | None = Field(None, description="A file with the secret key that opens them.")


class Settings(Model):
    format: int = Field(1, description="The version of this file's format.")
    engine: EngineSettings = table()
    network: NetworkSettings = table()
    subagents: SubagentSettings = table()
    relay: RelaySettings = table()
    supervisor: SupervisorSettings = table()
    snapshots: SnapshotSettings = table()


def load_settings(path: Path) -> Settings:
    """Read settings.toml, or return the defaults if there is no such file."""
    return validate(Settings, read_toml(path) if path.exists() else {}, path)
