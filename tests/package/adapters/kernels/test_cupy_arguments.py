import pystencils as ps
from pystencils.jit import CupyKernelWrapper
from support.devices import hooked
from support.simulations import diffusion


def test_a_fresh_scalar_in_an_old_ones_place_reaches_the_gpu():
    """Stock's cache runs without CuPy. Only the marshalling behind it does not."""
    wrapper = CupyKernelWrapper(diffusion(side=ps.Target.CUDA).kernel, raw_kernel=None)
    marshalled = []
    wrapper._get_args = lambda rate: marshalled.append(repr(rate)) or repr(rate)
    texts = ["0.5", "0.25", "0.0", "-0.0", "0.125"]
    with hooked():
        assert [wrapper._get_cached_args(rate=float(text)) for text in texts] == texts
        rate = 0.75
        assert [wrapper._get_cached_args(rate=rate) for _ in range(3)] == ["0.75"] * 3
    assert marshalled == [*texts, "0.75"]
