# From the repository's root:  docker build -f cluster/kubernetes/Dockerfile -t dmelm .
FROM python:3.12-slim
COPY pyproject.toml README.md /source/
COPY dmelm /source/dmelm
RUN pip install --no-cache-dir "/source[all]" && rm -r /source && useradd --create-home --uid 1000 dmelm
USER 1000
WORKDIR /data
CMD ["dmelm", "--help"]
