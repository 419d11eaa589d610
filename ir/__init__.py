"""The intermediate representation: plain data that never imports pystencils.

Each row imports only from itself and from those below it.

    checks/  schedule/  receiving         findings; lanes and times; what an MPI rank must receive
    passes/  dataflow/                    rewrites; the graph of ops and versions of data
    dependences/                          order of ops, independence of cells, distance, liveness
    analysis/  budget                     facts carried through rolled loops; a limit on that work
    indexing/                             the elements that the body of a kernel touches
    printer  verifier  trace_file  codec  a program as text, its rules, and its file
    resolve  renaming  loops  rolling     names to buffers; cutting loops; finding them in a list
    program  ops  kernel  body/           what a script did, and what its kernels compute
    buffer  block  region  column         arrays, MPI blocks, sets of cells, changing scalars
"""
