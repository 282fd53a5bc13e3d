# From the repository's root: docker build -f deploy/Dockerfile -t xdl:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && deploy/make-rootfs target/release /rootfs

FROM scratch AS runtime
COPY --from=build /rootfs /
ENV PATH=/usr/bin
USER 65532:65532
WORKDIR /usr/share/xdl
ENTRYPOINT ["xdl"]
