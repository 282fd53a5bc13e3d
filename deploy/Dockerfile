# From the repository's root: docker build -f deploy/Dockerfile -t xdl:0.1.0 .
# With PyTorch, for GPUs: docker build -f deploy/Dockerfile --target torch -t xdl:0.1.0-torch .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --features kafka --locked && deploy/make-rootfs target/release /rootfs

FROM rust:1.95-bookworm AS wheel
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv && python3 -m venv /venv
WORKDIR /src
COPY . .
RUN /venv/bin/pip wheel --no-deps --wheel-dir /wheels .

# PyTorch's wheels bring CUDA and NCCL, and the node brings the driver.
FROM python:3.13-slim-bookworm AS torch
# torch.compile needs a compiler at run time.
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/* \
  && useradd --uid 65532 --no-create-home --home-dir /tmp xdl
# Such as torch==2.14.1, whose CUDA suits an older driver.
ARG TORCH=torch
RUN --mount=from=wheel,source=/wheels,target=/wheels \
  pip install --no-cache-dir "$TORCH" "$(echo /wheels/*.whl)[torch]"
COPY models /usr/share/xdl/models
COPY datasets /usr/share/xdl/datasets
COPY LICENSE-* /usr/share/xdl/
RUN chmod -R a+rX /usr/share/xdl
# Compiled kernels are cached under HOME. GKE mounts the driver at /usr/local/nvidia.
ENV HOME=/tmp NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 65532:65532
WORKDIR /usr/share/xdl
ENTRYPOINT ["xdl"]

# The last stage is the default.
FROM scratch AS runtime
COPY --from=build /rootfs /
ENV PATH=/usr/bin
USER 65532:65532
WORKDIR /usr/share/xdl
ENTRYPOINT ["xdl"]
