"""Which elements a kernel's body touches, apart from any buffer.

`touches` finds the reads and writes of one visit, with their indices and conditions as `terms`.
`grid` evaluates those terms for all the visits of one call.
"""
