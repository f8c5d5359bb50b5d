# From the project's root:  docker build -f extensions/kubernetes/Dockerfile -t kernelgateway .

# Any glibc image with Python 3.11 or later, pip, libstdc++, and for backups sh, sleep and tar.
ARG BASE=python:3.13-slim

FROM ${BASE} AS builder
LABEL kernelgateway.stage=builder
ENV VIRTUAL_ENV=/opt/kernelgateway UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
WORKDIR /source
RUN python3 -m pip install --no-cache-dir --only-binary :all: --target /uv uv==0.13.15

# The versions that the tests ran with, and of those only what the gateway needs.
COPY pyproject.toml tests/requirements/dev.txt ./
RUN /uv/bin/uv venv --python python3 $VIRTUAL_ENV \
 && /uv/bin/uv pip install --only-binary :all: -r pyproject.toml -c dev.txt \
    --extra kubernetes --extra replicas
COPY . .
RUN /uv/bin/uv pip install --no-deps . && mkdir -p /skeleton/data

FROM ${BASE}
COPY --from=builder /opt/kernelgateway /opt/kernelgateway
# A new Docker volume takes its owner from the image.
COPY --from=builder --chown=65532:65532 /skeleton/data /data
# The record is one level down, because a volume's own root is rarely private.
ENV PATH=/opt/kernelgateway/bin:/usr/local/bin:/usr/bin:/bin \
    HOME=/tmp \
    KERNELGATEWAY_HOST=0.0.0.0 \
    KERNELGATEWAY_DATA_DIR=/data/record
USER 65532:65532
EXPOSE 8888
ENTRYPOINT ["kernelgateway"]
CMD ["serve"]
