# From the repository's root:
#   docker build -f deploy/Dockerfile -t cvl-sweep:cpu .
#   docker build -f deploy/Dockerfile -t cvl-sweep:cuda --build-arg TORCH_INDEX= .
# PyPI's torch includes the CUDA libraries, so a node needs only NVIDIA's driver.
# BASE_IMAGE must be Debian or Ubuntu, with Python 3.11 or later, its headers and its venv module.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm
FROM $BASE_IMAGE

ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# KubeRay's probes call wget. Triton compiles the launchers of its kernels with gcc.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev wget \
    && rm -rf /var/lib/apt/lists/*
COPY . /source
RUN sh /source/deploy/install.sh /opt/cvl-sweep && rm -rf /source

# GKE mounts the driver at /usr/local/nvidia, and leaves the search paths to the image.
# KubeRay starts Ray in a login shell, which resets PATH.
RUN useradd --uid 1000 --create-home sweeper \
    && echo 'PATH=/opt/cvl-sweep/bin:/usr/local/nvidia/bin:$PATH' >/etc/profile.d/cvl-sweep.sh
ENV PATH=/opt/cvl-sweep/bin:/usr/local/nvidia/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI=""
USER 1000
WORKDIR /home/sweeper
CMD ["cvl-sweep", "--help"]
