"""Records calls on arrays, and runs them now or later. It knows no container and no library.

An adapter turns what the script did into an op, and hands that to an `ArrayTable`:

    array_table, movement, host_calls      the calls that any container can make
                  │
               recorder                    the options, and the life of a recording
              call_path ──┬─► leases ────── what the script did through its views
                  │       ├─► held ──────── which arrays it stays off, as `watching/` proves
                  │       ├─► execution ─── run the op now
                  │       ├─► deferral ──── or later, through the runtime's driver
                  │       └─► captured_body ─ or many times (repetition, capture)
                  ▼
               call_log ──┬─► lowering, snapshot ─► Program
                          └─► call_queue, call_records ─► the public records

`lock` keeps the script's threads and signal handlers out of all this. `gates/` only makes it
faster.
"""
