# From the root of the checkout: docker build -f deploy/docker/cuda.Dockerfile -t lastword:cuda .
#
# CUDA's libraries come as wheels, and NVIDIA's container toolkit mounts the host's driver, so this needs
# no base image of NVIDIA's.

FROM python:3.11-bookworm AS build
ENV PATH=/opt/lastword/bin:$PATH
WORKDIR /src
COPY README.md pyproject.toml setup.py ./
COPY server server
COPY deploy/docker/bin /opt/lastword/bin
RUN python3 -m venv /opt/lastword \
    && /opt/lastword/bin/pip install --no-cache-dir '.[cuda,otel]'
# pip succeeds even if the operators do not compile. An image must not.
RUN python -c 'from lastword.kernels import installed_kernels; assert installed_kernels()'

FROM python:3.11-slim-bookworm
# A new volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --user-group --create-home lastword \
    && install --directory --owner lastword --group lastword /models
COPY --from=build /opt/lastword /opt/lastword
# With the device named, a container that was given no GPU says so instead of serving from the CPU.
# GKE mounts the driver under /usr/local/nvidia, and does not tell the loader.
ENV PATH=/opt/lastword/bin:$PATH \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    LASTWORD_HOST=0.0.0.0 \
    LASTWORD_DEVICE=cuda \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
EXPOSE 8001 8002
HEALTHCHECK --interval=5s --start-period=10m CMD ["is-ready"]
ENTRYPOINT ["lastword"]
CMD ["serve"]
