"""pystencils' kernels: all that graphdh knows of them, and every hook that concerns them.

    create_kernel ──► capture ──┬─► footprint ──┐
      (or, for a kernel from    ├─► source ─────┴─► launch ──► a `Launch` op
      before the trace,         ├─► host_version: a GPU kernel again, for the CPU
      `recovery`)               └─► localize: the kernel again, for one MPI rank

`capture` keeps one object for each kernel: its body, which `parsing` has turned into the IR's tree,
and what is needed to generate it again. `signature` reads its parameters. Of a compiled kernel,
`compiler` knows what built it, `naming` what the script calls it, and `wrapper` how to call it.

What the other adapters use:

- `launch.lower_launch`, for the op of one call, and `launch.kernel_patches`;
- `launch.periodic_copies`, to know whether a call is an exchange written as a kernel;
- `wrapper.compiled`, for what a compiled kernel takes, its name, its compiler and a way to call it;
- `signature.signature`, and `signature.fits` to know that stock will accept some arrays;
- `localize`, with `compiler.compiler_of`, for MPI.

In the IR, `Kernel.body` is the tree, and `Source.threaded` tells of OpenMP.
"""
