"""A kernel's C text."""

from __future__ import annotations

from typing import Any

from graphdh.frontend.signature import parameters
from graphdh.ir.kernel import Source


def source(kernel: Any) -> Source:
    """The code that pystencils compiles."""
    headers = tuple(sorted(kernel.required_headers))
    return Source(kernel.name, kernel.get_c_code(), parameters(kernel), headers)


def host_source(kernel: Any) -> Source | None:
    """The code that a native loop runs on the host; None if there is none."""
    return source(kernel) if kernel.target.is_cpu() else None
