"""Our names and labels, in the narrower alphabet that Kubernetes allows."""

import json
import re
from collections.abc import Mapping
from typing import Any

from orchestrator.digest import short_digest

Manifest = dict[str, Any]

NAME = "hermesctl.name"
"""The name that a workload goes by now. Its own never changes."""
WORKLOAD = "hermesctl.workload"
NETWORK = "hermesctl.network"
CLIENT = "hermesctl.client"
"""A pod of the user's with this label may call the profiles' APIs."""
_EXACT_LABELS = "hermesctl.labels"
# A StatefulSet's name goes into a label of its pods with 11 more characters.
_LONGEST = 52


def slug(text: str) -> str:
    """Fit for an object's name and a label's value. Different texts stay different."""
    if len(text) <= _LONGEST and re.fullmatch(r"([a-z0-9]([a-z0-9-]*[a-z0-9])?)?", text):
        return text
    readable = re.sub(r"[^a-z0-9]+", "-", text.lower())[: _LONGEST - 11].strip("-")
    return f"{readable or 'x'}-{short_digest(text, 10)}"


def selector(labels: Mapping[str, str], *present: str) -> str:
    return ",".join([*present, *(f"{key}={slug(value)}" for key, value in labels.items())])


def metadata(name: str, labels: Mapping[str, str]) -> Manifest:
    """The labels select; the annotation keeps their exact values."""
    return {
        "name": name,
        "labels": {key: slug(value) for key, value in labels.items()},
        "annotations": {_EXACT_LABELS: json.dumps(dict(labels))},
    }


def labels_of(found: Manifest) -> dict[str, str]:
    return dict(json.loads(found["metadata"].get("annotations", {}).get(_EXACT_LABELS, "{}")))


def owned_by(owner: Manifest, dependent: Manifest) -> Manifest:
    """The cluster removes it with its owner, whatever becomes of us."""
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return {**dependent, "metadata": {**dependent["metadata"], "ownerReferences": [reference]}}
