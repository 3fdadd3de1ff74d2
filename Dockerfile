# Ottla's image: both programs and the shared libraries that they load, and nothing else.
#
#   cargo build --release
#   image/stage
#   buildah build --tag REGISTRY/ottla:0.1.0 .     # or docker build
FROM scratch
COPY target/image/ /
LABEL org.opencontainers.image.title=Ottla org.opencontainers.image.licenses=Apache-2.0
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/ottla"]
