"""Tells when the script may use an array that it holds, at no cost while it does not.

Leases say whether the script *holds* an array, and bare arrays are always held. Without more
knowledge, it could use such an array between any two calls. But most loops plainly do not:

    for i in range(steps):             proven
        kernel(src=a, dst=b)           proven: a recorded call, which may wait
        a, b = b, a                    proven: it moves arrays, and reads no cell
        if i % 500 == 0:               proven
            probe.append(a[3, 3])      a *touch* at the subscript: the queue runs first
            plot(a)                    a *stop* inside `plot`, or at its call

At a recorded call on a held array, `prover` follows the bytecode onwards from where the script
stands, with a *kind* (number, array, known object) in place of each value. It goes into the
functions that are called, and back out to the callers. Each path ends at a stop, the first
instruction that it cannot vouch for. Its result rests on *premises* about the script's variables.

`watcher` asks `sys.monitoring` for an event before each stop and each touch, and turns off all
other events, so that proven code runs at full speed. After a touch the proof still holds. After a
stop anything may happen, so the next call checks the premises again, or makes a new proof:

                  a call on a held array, and the premises hold
    ┌───────────┐ ──────────────────────────────────────────► ┌───────────┐ ◄──┐ a touch
    │ not known │                                             │  proven   │ ───┘
    └───────────┘ ◄────────────────────────────────────────── └───────────┘
                  a stop, an exception, a handler, a callback

    kinds         what is known of a value            listing      a function's bytecode
    premises      reading the script's objects        callables    what a call may do
    operations    attributes, items and operators     machine      one instruction, on kinds
    operands      the values that a store will get    prover       the walk over instructions

Bytecode serves better than source text here. It is there for a notebook's cell and for `exec`, it
cannot be out of date, and its events separate the two halves of `log.append((step(), a[3, 3]))`.
"""
