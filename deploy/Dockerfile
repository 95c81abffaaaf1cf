# The image of every pod in kubernetes/daskjob.yaml. From the top of the repository:
#
#     docker build -f deploy/Dockerfile -t registry.example.org/daskdr:0.2.0 .
FROM python:3.11-slim-bookworm

COPY deploy/requirements.txt /src/
RUN pip install --no-cache-dir --no-deps -r /src/requirements.txt
COPY pyproject.toml README.md LICENSE /src/
COPY daskdr /src/daskdr
RUN pip install --no-cache-dir --no-deps /src && pip check

# The root file system is read-only, so caches go to /tmp.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
RUN useradd --uid 10001 --no-create-home daskdr
USER 10001
WORKDIR /tmp
CMD ["daskdr", "--help"]
