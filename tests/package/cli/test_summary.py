from dataclasses import replace

from support.sketches import fill, host, naive_gpu

from graphdh.cli.summary import summarize
from graphdh.ir import ops
from graphdh.ir.program import Program, walk
from graphdh.options import Options
from graphdh.summary.times import time_table


def test_bytes_stand_beside_the_transfers_that_moved_them(capsys):
    transfers = [op for op, _ in walk(naive_gpu().body) if isinstance(op, ops.Transfer)]
    up, down = (next(op for op in transfers if op.upload is way) for way in (True, False))
    for body in ((up, up), (up, down)):
        summarize(Program(body), None, Options())
    assert capsys.readouterr().err.splitlines() == [
        "graphdh: 0 kernel calls, 2 uploads (576 B)",
        "graphdh: 0 kernel calls, 1 upload and 1 download (576 B in all)",
    ]


def test_the_files_that_one_line_writes_share_a_row_with_their_count():
    long_name = "the_concentration_of_the_second_species_at_the_wall"
    setting = replace(fill(host(long_name)), site=ops.Site("sim.py", 3), seconds=0.024)
    parts = (ops.Effect.exact(host(long_name), setting.cells),)
    files = (
        ops.HostCall("vtk", parts, f"out/{n}.vti", site=ops.Site("sim.py", 9), seconds=seconds)
        for n, seconds in enumerate([0.003, 0.005] * 9 + [0.004])
    )
    _, *rows = time_table(Program((setting, *files)))
    assert [" ".join(row.split()[:7]) for row in rows] == [
        f"76% vtk {long_name} 19 × 4 ms",
        f"24% fill {long_name} 1 × 24 ms",
    ]
    assert rows[0].endswith("sim.py:9")


def test_rows_that_are_left_out_are_summed_up():
    fills = (replace(fill(host("u")), site=ops.Site("sim.py", n), seconds=1) for n in range(10))
    assert list(time_table(Program(tuple(fills))))[-1].split() == ["50%", "5", "other", "calls"]
