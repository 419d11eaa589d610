"""Under `check`: finds the kernel call that made a NaN or an infinity which a loop then carries.

journal       keeps copies of the arrays and the calls since, and tests the arrays now and then
replay        runs those calls on the copies, with a label beside each value that is not finite
lineages      what a label stands for: the call that made the value, and those that passed it on
kernel_view   a call's arrays as its kernel sees them
explanation   what one cell read, and which part of its formula failed
"""
