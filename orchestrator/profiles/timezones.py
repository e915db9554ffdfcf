"""A profile's time zone: its own setting, or else the host's."""

from zoneinfo import ZoneInfo, available_timezones

from orchestrator.agent.home import Home
from orchestrator.errors import HermesError, did_you_mean

VARIABLE = "HERMES_TIMEZONE"


def timezone_of(home: Home) -> str:
    chosen = home.env.get(VARIABLE, "").strip() or home.setting("timezone")
    return check_timezone(chosen) if chosen else _host_timezone()


def check_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = did_you_mean(name, available_timezones())
        raise HermesError(
            f"unknown time zone {name[:80]!r}",
            fix=f"{hint}Use a name such as Europe/Lisbon or Asia/Shanghai.",
        ) from None
    return name


def _host_timezone() -> str:
    import tzlocal

    try:
        return check_timezone(tzlocal.get_localzone_name() or "UTC")
    except (KeyError, ValueError, OSError, HermesError):
        return "UTC"
