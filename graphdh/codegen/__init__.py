"""C++ and CUDA text for a plan, which the runtime compiles and the exporters write to a file."""
