#!/usr/bin/env bash
# launchers/mpirun.sh HOSTFILE COMMAND [ARG ...]
#
# Runs "distnet COMMAND ARG ..." on the hosts of HOSTFILE, with MPICH or Open MPI ($MPIRUN, or else
# mpirun). Each host needs ssh without a password, and distnet and this folder at the same paths.
set -euo pipefail

if [[ $# -lt 2 || ! -f $1 ]]; then
    echo "usage: $0 HOSTFILE COMMAND [ARG ...], as in: $0 hosts train cifar10.yaml" >&2
    exit 2
fi
mpirun=${MPIRUN:-mpirun}
if ! distnet=$(command -v distnet); then
    echo "distnet is not on the PATH. Activate its environment." >&2
    exit 2
fi

hosts=""
ranks=0
while IFS=$' \t\r' read -r host count _ || [[ -n $host ]]; do
    [[ -z $host || $host == \#* ]] && continue
    if [[ ! $count =~ ^[1-9][0-9]*$ ]]; then
        echo "$1: the line of $host should give its number of ranks, as in: node1 4" >&2
        exit 2
    fi
    hosts+=${hosts:+,}$host:$count
    ranks=$((ranks + count))
done <"$1"
if ((ranks == 0)); then
    echo "$1 lists no host. Give each a line with its number of ranks, as in: node1 4" >&2
    exit 2
fi
shift

options=(-hosts "$hosts")
if [[ $("$mpirun" --version 2>&1) == *Open* ]]; then
    # Open MPI would pin all of a rank's threads to one core, and passes on no variable unasked.
    options=(--host "$hosts" --bind-to none)
    for name in "${!DISTNET_@}" "${!NCCL_@}" "${!UCX_@}" "${!FI_@}" "${!OMP_@}" \
        "${!AWS_@}" "${!FSSPEC_@}" "${!HF_@}"; do
        options+=(-x "$name")
    done
    # With PoCL's OpenCL driver loaded, it would not pass on SIGUSR1.
    export HWLOC_COMPONENTS=-opencl
fi
exec "$mpirun" "${options[@]}" -n "$ranks" "$distnet" "$@"
