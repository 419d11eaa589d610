"""Runs the checks on lbmpy's scenarios, streaming patterns, boundaries and phase-field steps.

    python benchmarks/false_alarms.py [part of a case's name ...]

All of them are correct, so any error or warning is a false alarm and makes the exit status 1. Each
streaming pattern also runs with mistakes, which must be found. Compiling takes some minutes at
first.
"""

import sys
from functools import partial

import numpy as np
import pystencils as ps
import sympy as sp
from lbmpy import LatticeBoltzmannStep, LBMConfig, LBMOptimisation, LBStencil, Stencil
from lbmpy import boundaries as bc
from lbmpy.advanced_streaming import LBMPeriodicityHandling, Timestep, get_timesteps, is_inplace
from lbmpy.advanced_streaming.utility import streaming_patterns
from lbmpy.creationfunctions import create_lb_function, create_lb_method
from lbmpy.macroscopic_value_kernels import macroscopic_values_getter, macroscopic_values_setter
from lbmpy.phasefield import scenarios as phasefield
from lbmpy.scenarios import create_channel, create_fully_periodic_flow, create_lid_driven_cavity
from pystencils.slicing import make_slice, slice_from_direction

import graphdh

D2Q9, D3Q19 = LBStencil(Stencil.D2Q9), LBStencil(Stencil.D3Q19)
SIZE = (16, 12)


def options(target=ps.Target.CPU, stencil=D2Q9, **more):
    lbm_config = LBMConfig(stencil=stencil, relaxation_rate=1.5, **more)
    return {"lbm_config": lbm_config, "config": ps.CreateKernelConfig(target=target)}


def disc(x, y, *_):
    return (x - 6) ** 2 + (y - 6) ** 2 < 6


def exercise(step):
    """Odd and even runs, looks in between, and a boundary and a new start on the way."""
    for steps in (3, 4, 1):
        step.run(steps)
        step.velocity_slice().max()
    wall = bc.NoSlip("late")
    step.boundary_handling.set_boundary(wall, mask_callback=disc)
    step.run(5)
    step.boundary_handling.force_on_boundary(wall)
    step.data_handling.fill(step.velocity_data_name, 0.01)
    step.set_pdf_fields_from_macroscopic_values()
    step.run_old(3)
    step.data_handling.max(step.density_data_name)


def cavity(target, size=SIZE, **more):
    stencil = D2Q9 if len(size) == 2 else D3Q19
    exercise(create_lid_driven_cavity(size, **options(target, stencil), **more))


def periodic_flow(target, **more):
    velocity = 0.01 * np.random.default_rng(0).random((*SIZE, 2))
    exercise(create_fully_periodic_flow(velocity, **options(target), **more))


def channel(target, size=SIZE, **more):
    stencil = D2Q9 if len(size) == 2 else D3Q19
    exercise(create_channel(size, **options(target, stencil), **more))


def iterative_start():
    step = LatticeBoltzmannStep(SIZE, periodicity=True, **options())
    step.run_iterative_initialization(convergence_threshold=1, check_residuum_after=5)
    step.run(3)


def open_channel(outflow, walls):
    step = LatticeBoltzmannStep(SIZE, **options())
    # Where a slip wall meets the inlet, lbmpy reads a population of a wall cell that nothing sets.
    step.data_handling.fill(step._tmp_arr_name, 0.0, ghost_layers=True)
    handling = step.boundary_handling
    handling.set_boundary(bc.UBB((0.02, 0)), slice_from_direction("W", 2))
    handling.set_boundary(outflow(step.method), slice_from_direction("E", 2))
    for side, normal in (("N", (0, -1)), ("S", (0, 1))):
        handling.set_boundary(walls(normal), slice_from_direction(side, 2))
    handling.set_boundary(bc.NoSlip("disc"), mask_callback=disc)
    step.run(7)
    step.velocity_slice().max()


def block_on_the_seam():
    step = create_channel(SIZE, force=1e-5, **options())
    step.boundary_handling.set_boundary(bc.NoSlip(), make_slice[:3, 4:7])
    step.boundary_handling.set_boundary(bc.NoSlip(), make_slice[-3:, 4:7])
    step.run(7)


def streaming(pattern, periodicity, mistake=None):
    dh = ps.create_data_handling(SIZE, periodicity=periodicity)
    f, u = dh.add_array("f", values_per_cell=9), dh.add_array("u", values_per_cell=2)
    spare = None if is_inplace(pattern) else dh.add_array_like("spare", "f")
    for name in dh.array_names:
        dh.fill(name, 0.0, ghost_layers=True)
    configs = {
        step: LBMConfig(D2Q9, relaxation_rate=1.5, streaming_pattern=pattern, timestep=step)
        for step in get_timesteps(pattern)
    }
    fields = LBMOptimisation(symbolic_field=f, symbolic_temporary_field=spare)
    kernels = {
        step: create_lb_function(lbm_config=config, lbm_optimisation=fields)
        for step, config in configs.items()
    }
    step = Timestep.EVEN if spare is None else Timestep.BOTH
    method = create_lb_method(lbm_config=configs[step])
    where = {"pdfs": f, "streaming_pattern": pattern, "previous_timestep": step}
    setter = macroscopic_values_setter(method, 1.0, (0.01, 0), **where)
    getter = macroscopic_values_getter(method, None, u.center_vector, **where)
    periodic = LBMPeriodicityHandling(D2Q9, dh, "f", streaming_pattern=pattern)
    walls = bc.LatticeBoltzmannBoundaryHandling(method, dh, "f", streaming_pattern=pattern)
    sides = ("" if periodicity[1] else "NS") + ("" if periodicity[0] else "EW")
    for side in sides[mistake == "a side" :]:
        walls.set_boundary(bc.NoSlip(), slice_from_direction(side, 2))
    walls.set_boundary(bc.NoSlip(), mask_callback=disc)

    dh.run_kernel(ps.create_kernel(setter, ghost_layers=1).compile())
    for _ in range(8):
        if mistake != "its exchange":
            periodic(step)
        if mistake != "its walls":
            walls(prev_timestep=step.next() if mistake == "the walls' parity" else step)
        if mistake != "its change of parity":
            step = step.next()
        dh.run_kernel(kernels[step])
        if spare:
            dh.swap("f", "spare")
    dh.run_kernel(ps.create_kernel(getter, ghost_layers=1).compile())
    dh.gather_array("u")


def phases(create, **more):
    step = create(domain_size=SIZE, **more)
    count = step.concentration[0, 0].size
    step.set_concentration(make_slice[:, :], np.eye(count)[0])
    step.set_concentration(make_slice[4:9, :], np.eye(count)[1])
    step.set_pdf_fields_from_macroscopic_values()
    for steps in (3, 2):
        step.run(steps)
        step.phi[:, :].max()


def direct_phases():
    from lbmpy.phasefield.analytical import free_energy_functional_n_phases_penalty_term
    from lbmpy.phasefield.phasefieldstep_direct import PhaseFieldStepDirect

    c = sp.symbols("c_:2")
    step = PhaseFieldStepDirect(free_energy_functional_n_phases_penalty_term(c, 1, 0.01), c, SIZE)
    step.set_single_concentration(make_slice[:, :], 0)
    step.set_pdf_fields_from_macroscopic_values()
    for _ in range(3):
        step.time_step()


def cases():
    """Each case by name, with the finding that it must give."""
    for side, target in (("host", ps.Target.CPU), ("device", ps.Target.CUDA)):
        outputs = {"compute_velocity_in_every_step": True, "compute_density_in_every_step": True}
        scenarios = {
            "cavity": cavity,
            "cavity in 3D": partial(cavity, size=(*SIZE, 6)),
            "cavity, collide then stream": partial(cavity, time_step_order="collide_stream"),
            "cavity with outputs": partial(cavity, **outputs),
            "periodic flow": periodic_flow,
            "channel by force": partial(channel, force=1e-5),
            "channel by pressure": partial(channel, pressure_difference=1e-3),
            "channel by inflow": partial(channel, u_max=0.02),
            "pipe": partial(channel, size=(*SIZE, 12), force=1e-5),
        }
        for name, scenario in scenarios.items():
            yield f"{name} ({side})", partial(scenario, target), None
    yield "iterative start", iterative_start, None
    yield "block on the seam", block_on_the_seam, None
    outflows = {
        "extrapolation": lambda method: bc.ExtrapolationOutflow((1, 0), method),
        "simple extrapolation": lambda method: bc.SimpleExtrapolationOutflow((1, 0), D2Q9),
        "fixed density": lambda method: bc.FixedDensity(1.0),
        "copy": lambda method: bc.NeumannByCopy(),
    }
    for name, outflow in outflows.items():
        yield f"outflow by {name}", partial(open_channel, outflow, lambda _: bc.NoSlip()), None
    slip = partial(open_channel, outflows["fixed density"], partial(bc.FreeSlip, D2Q9))
    yield "outflow between slip walls", slip, None
    for pattern in streaming_patterns:
        for periodicity in ((True, True), (True, False), (False, False)):
            yield f"{pattern} {periodicity}", partial(streaming, pattern, periodicity), None
        codes = {
            "its exchange": "stale-ghost",
            "its walls": "stale-boundary",
            "a side": "open-boundary",
        }
        if is_inplace(pattern):
            codes |= {"the walls' parity": "stale-boundary", "its change of parity": "wrong-parity"}
        for mistake, code in codes.items():
            faulty = partial(streaming, pattern, (True, False), mistake)
            yield f"{pattern} without {mistake}", faulty, code
    three, many = phasefield.create_three_phase_model, phasefield.create_n_phase_model_penalty_term
    differences = {"solve_cahn_hilliard_with_finite_differences": True}
    yield "three phases", partial(phases, three), None
    yield "penalty phases", partial(phases, many, num_phases=2), None
    yield "phases by differences", partial(phases, many, num_phases=2, **differences), None
    yield "direct phases", direct_phases, None


def main():
    outcomes = []
    for name, case, expected in cases():
        if sys.argv[1:] and not any(part in name for part in sys.argv[1:]):
            continue
        with graphdh.trace(check=True, simulate_gpu=True) as trace:
            case()
        errors = trace.graph().check().at_least("warning")
        outcomes.append({error.code for error in errors} == ({expected} - {None}))
        print(f"{'ok' if outcomes[-1] else 'WRONG':6}{name}", flush=True)
        if not outcomes[-1]:
            print(errors)
    print(f"{sum(outcomes)} of {len(outcomes)} as expected")
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
