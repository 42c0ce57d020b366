# One image for the head and the workers. From the repository's root:
#   docker build -f deploy/Dockerfile -t passerby .
FROM python:3.11-slim-bookworm

# nginx is the TLS proxy, `ray up` copies files with rsync, and KubeRay's probes use wget.
RUN apt-get update && apt-get install -y --no-install-recommends nginx-light rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/passerby
COPY pyproject.toml README.md LICENSE ./
COPY src src
COPY services services
COPY shared shared
COPY deploy deploy
RUN pip install --no-cache-dir '.[milvus]' && rm -rf src services shared build

RUN useradd --create-home --uid 1000 passerby && install -d -o passerby /data
USER passerby
WORKDIR /data

# The file keeps Ray from probing metadata addresses, and the URL from posting its one report.
RUN echo '{}' > ~/ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:1 \
    HF_HOME=/data/models PASSERBY_CACHE=/data/cache

CMD ["passerby", "serve", "--store", "/data/store"]
