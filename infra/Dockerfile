# syntax=docker/dockerfile:1
# The CPU image, for every role: Ray, Prefect and the command. Build it from the repository's root:
#   docker build -f infra/Dockerfile -t lateshard:cpu .

# Ray refuses a node whose Python differs from the head's, even in the last digit. Change both images together.
ARG PYTHON=python:3.11.14-slim-bookworm

FROM ${PYTHON} AS wheel
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY lateshard lateshard
COPY indexing indexing
COPY workers workers
COPY flows flows
COPY serving serving
RUN pip wheel --no-deps --wheel-dir /wheel . && cp constraints.txt /wheel

FROM ${PYTHON}
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

# KubeRay's probes run wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*

# Torch comes first, from its makers, because the default build brings gigabytes of CUDA.
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install --constraint /wheel/constraints.txt --no-deps --index-url https://download.pytorch.org/whl/cpu torch \
    && pip install --constraint /wheel/constraints.txt /wheel/*.whl

# Ray and Prefect start before lateshard is imported here, so its switches against calling out are repeated.
ENV DO_NOT_TRACK=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    ORT_DISABLE_TELEMETRY=1 \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled

# Ray Client's server forks for each client, and gRPC's fork handlers kill some of those children.
ENV GRPC_ENABLE_FORK_SUPPORT=0

RUN useradd --create-home --uid 1000 lateshard
USER 1000
WORKDIR /home/lateshard
# Volumes take their owner from these folders. Without the file, a Ray head asks three clouds' metadata addresses.
RUN mkdir .cache .prefect && echo '{}' > ray_bootstrap_config.yaml

CMD ["lateshard", "--help"]
