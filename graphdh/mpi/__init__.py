"""One script on many MPI ranks. Importing this package does not start MPI; `world` does.

decomposition, selection, routes    which cells each rank holds, and which travel where
launcher, cards                     how the job was started, and which GPU each rank takes
freshness, authors                  when borrowed cells need an exchange, and from whom
world, meetings, messages, ending   how the ranks talk, stay in step, and stop
stalemate                           ranks that wait for each other, some in calls of the script's
arrays, gathering, checkpoint, vtk  the serial array, as the script and its files see it
plan, agreement, overlap, native    a replayed loop on one rank
results, scaling                    the report of a job, and the model of larger ones
"""
