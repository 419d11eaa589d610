"""The four questions about dependences, each answered in one module.

order      Which earlier ops must this op wait for?
cells      May the cells of one op be visited in any order?
distance   How far apart can the cells be at which two ops touch the same value?
liveness   Which values will something still read?

The first and the last need only an op's effects. The other two also need to know from which cell
each value is touched, which `pattern.AccessPattern` tells. All work on resolved ops.
"""
