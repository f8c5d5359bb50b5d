# From the project's root:  docker build -f kernel-image/Dockerfile -t kernelgateway-sandbox .

# Any glibc image with Python 3.11 or later, pip, libseccomp and libstdc++.
ARG BASE=python:3.13-slim

FROM ${BASE} AS builder
LABEL kernelgateway.stage=builder
ENV PYTHONPATH=/build PYTHONDONTWRITEBYTECODE=1 UV_NO_CACHE=1
RUN python3 -m pip install --no-cache-dir --only-binary :all: --target /build uv==0.13.15

# For your own packages, name a folder of the build context and a requirements file in it.
ARG REQUIREMENTS_FOLDER=kernel-image/kernelgateway_image
ARG REQUIREMENTS=
COPY kernel-image/kernelgateway_image /build/kernelgateway_image
COPY ${REQUIREMENTS_FOLDER} /requirements
RUN python3 -m kernelgateway_image base /base ${REQUIREMENTS:+"/requirements/$REQUIREMENTS"}

# To add to the list instead, name the packages, with spaces between them.
ARG EXTRA_PACKAGES=
# For profiles with allow_shell, give this any value.
ARG WITH_SHELL=
RUN python3 -m kernelgateway_image extra /extra /base "$EXTRA_PACKAGES" ${WITH_SHELL:+--shell}

COPY kernel-image/kernelgateway_runtime /build/kernelgateway_runtime
COPY kernel-image/kernelgateway_supervisor /build/kernelgateway_supervisor
COPY extensions/ipython/kernelgateway_ipython /build/kernelgateway_ipython
RUN python3 -m kernelgateway_image top /top /extra

FROM scratch
COPY --from=builder /base/rootfs /
COPY --from=builder /extra/rootfs /
COPY --from=builder /top /
# A test holds these equal to kernelgateway_image's UID, ENVIRONMENT and ENTRYPOINT.
USER 65532:65532
WORKDIR /
ENV HOME=/tmp \
    LANG=C.UTF-8 \
    PATH=/usr/bin \
    TZ=UTC \
    PYTHONDONTWRITEBYTECODE=1 \
    PYTHONHASHSEED=0 \
    PYTHONUTF8=1 \
    MPLCONFIGDIR=/etc/matplotlib \
    ARROW_IO_THREADS=1 \
    JE_ARROW_MALLOC_CONF=background_thread:false \
    MKL_NUM_THREADS=1 \
    NUMEXPR_NUM_THREADS=1 \
    OMP_NUM_THREADS=1 \
    OPENBLAS_NUM_THREADS=1 \
    ARROW_DEFAULT_MEMORY_POOL=system \
    JOBLIB_MULTIPROCESSING=0 \
    LOKY_MAX_CPU_COUNT=1
ENTRYPOINT ["/usr/bin/python3", "-P", "-s", "-m", "kernelgateway_supervisor"]
