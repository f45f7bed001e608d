# The tuner alone. Engines run in Pods of their own: see docs/kubernetes.md.
ARG BASE=python:3.12-slim
FROM ${BASE}

COPY . /tmp/source
RUN python3 -m pip install --no-cache-dir --constraint /tmp/source/constraints.txt "/tmp/source[postgres]" \
 && rm -r /tmp/source \
 && mkdir /data \
 && chown 10001:10001 /data

USER 10001:10001
ENV HOME=/data USER=tuner
WORKDIR /data
ENTRYPOINT ["tuner"]
