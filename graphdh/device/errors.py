"""CuPy's exceptions, and the CUDA status codes that the simulated device gives."""

from __future__ import annotations

from enum import IntEnum


class Status(IntEnum):
    cudaErrorInvalidValue = 1
    cudaErrorInvalidDevice = 101
    cudaErrorInvalidResourceHandle = 400
    cudaErrorIllegalState = 401
    cudaErrorSymbolNotFound = 500
    cudaErrorNotReady = 600
    cudaErrorIllegalAddress = 700
    cudaErrorStreamCaptureUnsupported = 900
    cudaErrorStreamCaptureInvalidated = 901
    cudaErrorStreamCaptureMerge = 902
    cudaErrorStreamCaptureUnmatched = 903
    cudaErrorStreamCaptureUnjoined = 904
    cudaErrorStreamCaptureIsolation = 905
    cudaErrorStreamCaptureImplicit = 906
    cudaErrorCapturedEvent = 907


class _CudaError(RuntimeError):
    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(f"{status.name}: {reason}")
        self.status = int(status)


class CUDARuntimeError(_CudaError):
    pass


class CUDADriverError(_CudaError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class CompileException(Exception):
    pass


class HostArrayError(TypeError, ValueError):
    """A host array was used on the device. CuPy raises one or the other, by operation."""


class RefusedByCupyWarning(RuntimeWarning):
    """The simulated device does something that CuPy would refuse."""
