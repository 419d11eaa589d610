#!/usr/bin/env bash
# Runs workloads on four ranks in two network namespaces, so that messages cross TCP, and compares
# them with the serial run. Needs root, iproute2, and MPICH's mpiexec on the PATH.
set -euo pipefail
workloads=$(realpath "$(dirname "$0")/../../examples/workloads")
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
export OMP_NUM_THREADS=1 MPIEXEC_TIMEOUT=300 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=wire

received() { ip netns exec "$host-2" cat /sys/class/net/wire/statistics/rx_bytes; }

for workload in "cavity.py --size 256 --steps 201" "shear_layer.py --size 32 --steps 101"; do
    script=("$workloads"/$workload --out)
    python "${script[@]}" serial.npy >/dev/null
    for flags in "" "--fast --compile always --strict"; do
        before=$(received)
        ip netns exec "$host-1" mpiexec -n 4 -hosts 10.77.0.1:2,10.77.0.2:2 -iface wire \
            -launcher rsh -launcher-exec "$folder/enter" \
            graphdh run --mpi $flags "${script[@]}" ranks.npy >/dev/null
        echo -n "$workload $flags: $(($(received) - before)) bytes reached the second host, "
        python -c 'import numpy as np
error = np.abs(np.load("ranks.npy") - np.load("serial.npy")).max()
print(f"error {error:.1e}")
raise SystemExit(not error <= 1e-10)'
    done
done
