# The image of our own containers: the port forwarder (socat), the egress proxy (tinyproxy), the guard
# (nftables), the key relay (aiohttp, pydantic) and the scripted model. Their programs are sent in at run time.
ARG BASE=python:3.12-slim-bookworm
FROM ${BASE} AS system
ARG DEBIAN_FRONTEND=noninteractive
RUN : "installing nftables, socat and tinyproxy" \
 && apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates nftables socat tinyproxy-bin tzdata \
 && apt-get clean && rm -rf /var/lib/apt/lists/*

# The host's CA bundle and pip settings exist in this stage only.
FROM system AS install
COPY host/ constraints.txt /host/
RUN : "installing the relay's libraries" \
 && python3 -m venv /opt/helper \
 && PIP_CONFIG_FILE=/host/pip.conf /opt/helper/bin/pip install --no-cache-dir --disable-pip-version-check \
      --progress-bar off --constraint /host/constraints.txt aiohttp pydantic

FROM system
COPY --from=install /opt/helper /opt/helper
ENV PATH=/opt/helper/bin:${PATH} HOME=/tmp LANG=C.UTF-8
