# From the repository's root:
#
#   docker build -f launchers/Dockerfile --build-arg CUDA=12 --build-arg PYTHON=3.12 -t distnet .
#
# CUDA, cuDNN, NCCL and MPICH come as wheels, so the host needs only NVIDIA's driver and container
# toolkit. CUDA is 12 or 13, and PYTHON is 3.11 or later. CUDA 13 needs driver 580 or later.
# For InfiniBand, give docker run: --device /dev/infiniband --ulimit memlock=-1
# For several ranks in one container, also give it room for NCCL's buffers: --shm-size 1g
ARG PYTHON=3.12
FROM python:${PYTHON}-slim-bookworm
ARG CUDA=13

# gcc compiles the CPU's kernels. Ray's cluster launcher needs ssh and rsync, and KubeRay wget.
# NCCL loads the verbs libraries as it starts, and without them takes TCP in place of InfiniBand.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev openssh-client rsync wget \
        libibverbs1 ibverbs-providers \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE NOTICE /src/
COPY configs /src/configs
COPY distnet /src/distnet
# Ray's autoscaler needs boto3 on AWS.
RUN case "$CUDA" in 12 | 13) ;; *) echo "CUDA should be 12 or 13." >&2 && exit 2 ;; esac \
    && pip install --no-cache-dir "/src[cuda${CUDA},ray,s3]" boto3

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /workspace
CMD ["distnet", "doctor"]
