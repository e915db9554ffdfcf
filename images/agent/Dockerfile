# The agent image. `hermes image build` supplies the arguments and the folders host/ and tirith/.
ARG BASE=python:3.12-slim-bookworm

FROM ${BASE} AS system
USER root
# socat forwards the port of a profile with no egress; curl answers the health check.
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl git procps ripgrep socat tzdata \
 && { python3 -c 'import ensurepip' 2>/dev/null || apt-get install -y --no-install-recommends python3-venv; } \
 && rm -rf /var/lib/apt/lists/*

# The host's CA bundle and pip settings exist in this stage only.
FROM system AS install
ARG AGENT
COPY host/ /host/
RUN export PIP_CONFIG_FILE=/host/pip.conf PIP_NO_CACHE_DIR=1 \
 && python3 -m venv /opt/hermes \
 && /opt/hermes/bin/pip install --no-compile "${AGENT}" \
 && /opt/hermes/bin/python -m compileall -q -j 0 /opt/hermes/lib >/dev/null; \
    test -x /opt/hermes/bin/hermes

FROM system
ARG PACKAGES=""
RUN if [ -n "${PACKAGES}" ]; then \
      apt-get update && apt-get install -y --no-install-recommends ${PACKAGES} && rm -rf /var/lib/apt/lists/*; \
    fi
COPY --from=install /opt/hermes /opt/hermes
COPY tirith/ /usr/local/bin/
# Containers run as the host's uid, which the image cannot know. So the folders that become
# volumes are open to any uid, and git does not mind who owns them.
RUN install -d -m 1777 /data /workspace /scratch \
 && git config --system safe.directory '*' \
 && ln -s /opt/hermes/bin/hermes /usr/local/bin/hermes
ENV HERMES_HOME=/data HOME=/tmp LANG=C.UTF-8
WORKDIR /workspace
ENTRYPOINT []
CMD ["hermes", "gateway", "run"]
