# See docs/guides/deploying.md. For an NVIDIA card: --build-arg EXTRAS=torch
FROM python:3.12-slim
ARG EXTRAS=""

# Triton builds a small launcher with the C compiler when it first runs.
RUN case "$EXTRAS" in *torch*) \
        apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/* ;; \
    esac
RUN useradd --create-home --home-dir /data --uid 1000 s2s

COPY . /opt/s2s
RUN UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 PIP_NO_CACHE_DIR=1 /opt/s2s/scripts/setup $EXTRAS
ENV PATH=/opt/s2s/.venv/bin:$PATH

# Models, saved voices and compiled kernels are kept under the home folder.
USER s2s
WORKDIR /data
VOLUME /data
EXPOSE 8765
# The server writes its address there, so the check follows --https, --port and the config.
ENV S2S_URL_FILE=/tmp/s2s.url
HEALTHCHECK CMD ["python", "/opt/s2s/deploy/health_check.py"]
ENTRYPOINT ["s2s"]
CMD ["serve", "--host", "0.0.0.0"]
