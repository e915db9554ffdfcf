import io
import tarfile
import uuid

import pytest
from filelock import FileLock
from platformdirs import user_cache_path

from orchestrator.digest import short_digest
from orchestrator.files.tar import add_bytes
from orchestrator.images.inputs import choose_base, host_files
from orchestrator.images.recipe import Recipe

# The habits of the makers' later releases: PYTHONPATH is replaced, the home must be the agent's own and
# closed to others, and `chat` starts a whole gateway if none runs.
LAUNCHER = r"""#!/bin/sh
python=/opt/hermes/.venv/bin/python
export PYTHONPATH=/opt/hermes
is_ready() { grep -qs '"gateway_state": *"running"' "$HERMES_HOME/gateway_state.json"; }
if [ "$1" = chat ]; then
  [ "$(find "$HERMES_HOME" -maxdepth 0 -uid "$(id -u)" ! -perm /022)" ] || { echo unsafe home >&2; exit 1; }
  is_ready || setsid -f $python -m hermes_cli.main gateway run --quiet </dev/null >/tmp/gateway.log 2>&1
  until is_ready; do [ $((tries += 1)) -lt 120 ] || { cat /tmp/gateway.log >&2; exit 1; }; sleep 1; done
fi
exec $python -P -c 'import sys; sys.argv[0] = "hermes"; from hermes_cli.main import main; exit(main())' "$@"
"""
# The makers' release 0.18.2, laid out like their image, with no label, tool or path of ours.
LIKE_THE_OFFICIAL_IMAGE = r"""
ARG BASE
FROM ${BASE} AS tree
RUN apt-get update && apt-get install -y --no-install-recommends git && rm -rf /var/lib/apt/lists/*
COPY host/ /host/
RUN python3 -m venv /opt/hermes/.venv \
 && PIP_CONFIG_FILE=/host/pip.conf /opt/hermes/.venv/bin/pip install -q --no-cache-dir \
      'hermes-agent[mcp,messaging]==0.18.2' \
 && rm -r /host && useradd -u 10000 -m -d /opt/data hermes \
 && mkdir -p /etc/hermes /opt/hermes/bin /opt/hermes/skills/notes/bundled-one \
 && printf -- '---\nname: bundled-one\ndescription: Use for notes.\n---\nWrite.\n' \
      >/opt/hermes/skills/notes/bundled-one/SKILL.md \
 && printf '#!/bin/sh\nexec /opt/hermes/.venv/bin/hermes "$@"\n' >/opt/hermes/bin/hermes \
 && printf '#!/bin/sh\n[ $(id -u) = 0 ] || exit 1\nexec s6-setuidgid hermes hermes "$@"\n' >/init \
 && chmod +x /opt/hermes/bin/hermes /init
COPY launcher /opt/hermes/libexec/hermes
RUN chmod 755 /opt/hermes/libexec/hermes && ln -sf ../../libexec/hermes /opt/hermes/.venv/bin/hermes
FROM scratch
COPY --from=tree / /
ENV HERMES_HOME=/opt/data HERMES_WRITE_SAFE_ROOT=/opt/data PATH=/opt/hermes/bin:/usr/local/bin:/usr/bin:/bin
WORKDIR /opt/hermes
USER 10000
VOLUME /opt/data
ENTRYPOINT ["/init"]
"""


def build(engine, name, dockerfile, **arguments):
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        add_bytes(archive, "Dockerfile", dockerfile.encode())
        add_bytes(archive, "launcher", LAUNCHER.encode())
        for file, content in host_files().items():
            add_bytes(archive, f"host/{file}", content)
    context.seek(0)
    engine.build(context, name, arguments=arguments, labels={}, progress=lambda _: None)


@pytest.fixture(scope="session")
def like_official(engine):
    """It takes a minute to build, so it stays on the engine."""
    name = f"hermesctl-test-like-official:{short_digest(LIKE_THE_OFFICIAL_IMAGE + LAUNCHER, 8)}"
    with FileLock(user_cache_path("hermesctl", ensure_exists=True) / "test-image.lock"):
        if engine.image(name) is None:
            build(engine, name, LIKE_THE_OFFICIAL_IMAGE, BASE=choose_base(engine, None))
    return name


@pytest.fixture
def altered(engine):
    """Makes the default image with one shell command run in it."""
    names = []

    def make(change):
        names.append(f"hermesctl-test-altered:{uuid.uuid4().hex[:8]}")
        build(engine, names[-1], f"FROM {Recipe().name}\nRUN {change}\n")
        return names[-1]

    yield make
    for name in names:
        engine.remove_image(name)
