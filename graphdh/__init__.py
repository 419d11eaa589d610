"""See, check and speed up the data handling of pystencils and lbmpy simulations.

Names are imported when first used, so that reading a saved trace does not import pystencils.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphdh.adapters.data_handling.handling import GraphDataHandling
    from graphdh.adapters.factory import create_data_handling
    from graphdh.graph import Graph, load
    from graphdh.ir.errors import GraphdhError
    from graphdh.records import (
        Communication,
        CustomData,
        DataTransfer,
        DataTransferKind,
        FileAccess,
        Fill,
        HostAccess,
        KernelCall,
        Reduction,
        Swap,
        TimeloopRun,
    )
    from graphdh.schedule import Machine
    from graphdh.tracing import trace

__version__ = "0.1.0"

__all__ = [
    "Communication",
    "CustomData",
    "DataTransfer",
    "DataTransferKind",
    "FileAccess",
    "Fill",
    "Graph",
    "GraphDataHandling",
    "GraphdhError",
    "HostAccess",
    "KernelCall",
    "Machine",
    "Reduction",
    "Swap",
    "TimeloopRun",
    "create_data_handling",
    "load",
    "trace",
]

_MODULES = dict.fromkeys(__all__, "records") | {
    "Graph": "graph",
    "GraphDataHandling": "adapters.data_handling.handling",
    "GraphdhError": "ir.errors",
    "Machine": "schedule",
    "create_data_handling": "adapters.factory",
    "load": "graph",
    "trace": "tracing",
    # for `%load_ext graphdh`
    "load_ipython_extension": "cli.magics",
    "unload_ipython_extension": "cli.magics",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'graphdh' has no attribute {name!r}")
    return getattr(import_module(f"graphdh.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
