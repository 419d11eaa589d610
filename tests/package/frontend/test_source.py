import pickle
import subprocess
from functools import cache

from pystencils.include import get_pystencils_include_path
from support.devices import hooked
from support.kernels import CASES

from graphdh.exporters.cpp.kernels import headers
from graphdh.exporters.cpp.text import fixed
from graphdh.frontend.source import host_source, source

SAMPLES = ("variable_shape", "typed", "tensor", "upwind", "guarded", "random", "symbolic", "tri")


@cache
def kernels():
    with hooked():
        return {name: make().kernel for name, make in CASES.items() if name.startswith(SAMPLES)}


def test_the_text_is_the_one_that_pystencils_compiles():
    assert {n: source(k).code for n, k in kernels().items()} == {
        name: kernel.get_c_code() for name, kernel in kernels().items()
    }


def test_every_kernel_that_visits_a_box_can_visit_a_part_of_it():
    assert [name for name, k in kernels().items() if not host_source(k).partial] == ["triangle"]


def test_the_host_sources_compile():
    sources = [host_source(kernel) for kernel in kernels().values()]
    includes = sorted({f"#include {header}" for each in sources for header in headers(each)})
    codes = (f"namespace k{n} {{\n{each.code}\n}}" for n, each in enumerate(sources))
    text = "\n".join([*includes, fixed("stage.hpp"), *codes])
    command = [
        "g++",
        "-std=c++17",
        "-fsyntax-only",
        "-I",
        get_pystencils_include_path(),
        "-xc++",
        "-",
    ]
    subprocess.run(command, input=text, text=True, check=True)


def test_a_pickled_kernel_keeps_its_loops_and_needs_no_graphdh():
    kernel = kernels()["tensor"]
    pickled = pickle.dumps(kernel)
    assert host_source(pickle.loads(pickled)) == host_source(kernel)
    assert b"graphdh.ir" not in pickled
    assert b"graphdh.frontend" not in pickled
