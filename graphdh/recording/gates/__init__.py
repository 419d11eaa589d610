"""Deferring the calls of a steady loop without running any of graphdh's Python.

On a small grid, recognising a call in Python takes longer than running it natively. Two things cut
that cost, and neither changes what is recorded.

Once a whole iteration is waiting, the call log knows what comes next. `expected` holds that cycle
and a counter, so deferring a call is one comparison and a decrement.

A *gate* is a compiled stand-in for a method such as `run_kernel`, which does the decrement itself:

    dh.run_kernel(k) ─► gate ─┬─ same instruction, same arguments, ──► counter -= 1
                              │  same place in the cycle
                              └─ anything else ──► the method ──► if that only counted down,
                                                                  the gate learns a shortcut

The rest of a queue that has come before is expected in the same way. A call that is known not to
wait is run by its gate. `compiled_gates/` has all that is compiled.

Without a compiler there are no gates, and only the speed differs.
"""
