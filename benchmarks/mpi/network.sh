#!/usr/bin/env bash
# Runs `agreement.py workloads` on four ranks in two network namespaces, so that messages cross TCP.
# Needs root, iproute2 and MPICH.
set -euo pipefail
agreement=$(realpath "$(dirname "$0")/agreement.py")
host=graphdh-$$
folder=$(mktemp -d)
trap 'ip netns delete "$host-1"; ip netns delete "$host-2"; rm -r "$folder"' EXIT
cd "$folder"

ip netns add "$host-1"
ip netns add "$host-2"
ip link add wire netns "$host-1" type veth peer wire netns "$host-2"
for number in 1 2; do
    ip -n "$host-$number" address add "10.77.0.$number/24" dev wire
    ip -n "$host-$number" link set lo up
    ip -n "$host-$number" link set wire up
done

# mpiexec calls this in place of rsh, with an address and a command.
cat >enter <<END
#!/bin/sh
number=\${1##*.}
shift
exec ip netns exec "$host-\$number" sh -c "\$*"
END
chmod +x enter
printf '10.77.0.%s:2\n' 1 2 >hosts
export HYDRA_HOST_FILE=$folder/hosts HYDRA_LAUNCHER=rsh HYDRA_LAUNCHER_EXEC=$folder/enter
export HYDRA_IFACE=wire MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=wire

ip netns exec "$host-1" python "$agreement" workloads 4
received=$(ip netns exec "$host-2" cat /sys/class/net/wire/statistics/rx_bytes)
echo "$received bytes reached the second host"
