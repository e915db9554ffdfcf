# The image of a task that has a `setup`. The project's files and the host's pip settings exist in the
# first stage only, which is removed after the build. images/setup/main.py says what the second one gets.
ARG BASE
FROM ${BASE} AS setup
# At the top, so that the layers of a setup that fails or is killed can be found and removed too.
LABEL @LABELS@ @RUN_LABEL@
USER root
COPY host/ workspace.tar /host/
ARG UNDER=
RUN ${UNDER} python3 -I -S -u /host/main.py

FROM ${BASE}
LABEL @LABELS@
USER root
COPY --from=setup /host/removed /removed
RUN xargs -0 rm -rf /removed /workspace /scratch </removed && install -d -m 1777 /workspace /scratch
COPY --from=setup /host/added/ /
ENV PATH=/opt/project/bin:${PATH}
