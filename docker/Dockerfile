# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu -t no2fill:cpu .
#   docker build -f docker/Dockerfile --target cuda -t no2fill:cuda .
FROM python:3.14-slim AS base
# rasterio's wheel links against the system's expat.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 no2fill \
    && install -d -o no2fill /data
ENV NO2FILL_HOME=/data PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY flows flows
COPY models models
COPY pipeline pipeline
VOLUME /data
ENTRYPOINT ["no2fill"]
CMD ["serve"]

# On Linux, torch's default wheel brings its own CUDA libraries.
FROM base AS cuda
RUN pip install ".[cluster]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /data
RUN python -m pipeline.stores.binaries

FROM base AS cpu
RUN pip install --no-deps --index-url https://download.pytorch.org/whl/cpu torch && pip install ".[cluster]"
USER 1000
WORKDIR /data
RUN python -m pipeline.stores.binaries
