# The image of a run that has a `setup`. The command sees the project in /workspace. What it adds
# there is kept in /opt/workspace, from which each container's own /workspace starts.
ARG BASE
FROM ${BASE}
USER root
# At the top, so that the layers of a setup that fails or is killed can be found and removed too.
ARG STORE
ARG RUN
LABEL hermesctl.store=${STORE} hermesctl.run=${RUN}
COPY host/ workspace.tar /host/
# A plain `pip install` goes to a virtual environment that the agent's login shell finds too.
RUN python3 -m venv --system-site-packages /opt/project \
 && echo 'PATH="/opt/project/bin:$PATH"' >/etc/profile.d/project.sh
ENV PATH=/opt/project/bin:${PATH}
ARG UNDER=
RUN mkdir -p /workspace \
 && tar --extract --file=/host/workspace.tar --directory=/workspace \
 && cd /workspace \
 && if [ -f /host/cert.pem ]; then export SSL_CERT_FILE=/host/cert.pem NODE_EXTRA_CA_CERTS=/host/cert.pem; fi \
 && HOME=/root PIP_CONFIG_FILE=/host/pip.conf PIP_NO_CACHE_DIR=1 ${UNDER} bash -e /host/setup.sh \
 && cd / && rm -r /host \
 && mv /workspace /opt/workspace && chmod -R a+rX /opt/workspace && install -d -m 1777 /workspace /scratch
