# From the repository's root:
#   docker build -f cluster/Dockerfile -t sfdi-dist:0.1.0 .
#   docker build -f cluster/Dockerfile -t sfdi-dist:0.1.0-gpu --build-arg EXTRAS='[gpu]' .
FROM python:3.11.11-slim-bookworm

# The cluster launcher needs rsync and ssh, and KubeRay's probes need wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=""
COPY pyproject.toml constraints.txt README.md /opt/sfdi/
COPY sfdi_dist /opt/sfdi/sfdi_dist
COPY jobs /opt/sfdi/jobs
RUN pip install --no-cache-dir --constraint /opt/sfdi/constraints.txt "/opt/sfdi${EXTRAS}" boto3

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
# The cluster launcher mounts Ray's token under the image's HOME, and under /root if the image names none.
ENV HOME=/home/ray
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# Compile the kernels now, so that a new node with the same kind of processor does not.
RUN sfdi simulate --out warm --patients 1 --size 64 && sfdi properties warm/study.yaml --out warm/out && rm -r warm
