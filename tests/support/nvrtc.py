"""NVIDIA's run-time compiler, which needs no GPU. It comes with the `test` extra."""

import ctypes
from functools import cache
from importlib.metadata import PackageNotFoundError, files


@cache
def library():
    """None if it is not installed."""
    try:
        paths = [each.locate() for each in files("nvidia-cuda-nvrtc")]
    except PackageNotFoundError:
        return None
    for stem in ("libnvrtc-builtins.so", "libnvrtc.so"):
        loaded = ctypes.CDLL(next(str(path) for path in paths if path.name.startswith(stem)))
    return loaded


@cache
def complaints(text):
    """Its errors and warnings, on the way to machine code for an A100."""
    nvrtc, program, size = library(), ctypes.c_void_p(), ctypes.c_size_t()
    assert not nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), text.encode(), b"k.cu", 0, None, None
    )
    options = (ctypes.c_char_p * 3)(b"-std=c++17", b"-ftz=true", b"-arch=sm_80")
    status = nvrtc.nvrtcCompileProgram(program, len(options), options)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return log.value.decode() or (f"status {status}" if status else "")
