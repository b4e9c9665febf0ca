# From the repository's root: docker build -f docker/Dockerfile -t no2fill .
FROM python:3.11-slim

# rasterio's wheel links against the system's expat.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY flows flows
COPY models models
COPY pipeline pipeline
RUN pip install --no-cache-dir --constraint constraints.txt .

RUN useradd --create-home no2fill && install -d -o no2fill /data
USER no2fill
WORKDIR /data
RUN python -m pipeline.servers.binaries

ENV NO2FILL_HOME=/data
VOLUME /data
ENTRYPOINT ["no2fill"]
CMD ["serve"]
