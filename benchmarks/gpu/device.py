"""Prints which GPU pystencils would choose, and how fast that copies so many bytes."""

import json
import sys

import cupy

runtime = cupy.cuda.runtime
number = max(range(runtime.getDeviceCount()), key=lambda n: cupy.cuda.Device(n).mem_info[1])
with cupy.cuda.Device(number) as device:
    size = min(int(sys.argv[1]), device.mem_info[0] // 4)
    source, target = (cupy.ones(size // 8) for _ in range(2))
    seconds = []
    for _ in range(20):
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        cupy.copyto(target, source)
        end.record()
        end.synchronize()
        seconds.append(cupy.cuda.get_elapsed_time(start, end) / 1e3)
    described = {
        "name": runtime.getDeviceProperties(number)["name"].decode(),
        "bytes": device.mem_info[1],
        "cupy": cupy.__version__,
        "hip": bool(runtime.is_hip),
        "driver": runtime.driverGetVersion(),
        "copy_bytes_per_second": 2 * source.nbytes / min(seconds),
    }
print(json.dumps(described))
