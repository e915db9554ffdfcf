"""Times and sizes as people say them. What is unknown is a dash."""

from datetime import UTC, datetime


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def ago(moment: datetime | None) -> str:
    return f"{duration((datetime.now(UTC) - moment).total_seconds())} ago" if moment else "-"


def size(count: int | None) -> str:
    if count is None:
        return "-"
    if count >= 2**30:
        return f"{count / 2**30:.1f} GiB"
    return f"{count / 2**20:.0f} MiB" if count >= 2**20 else f"{count / 2**10:.0f} KiB"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1f}%"
