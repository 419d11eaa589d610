"""What a kernel does to one cell, as a typed tree.

`expressions` and `statements` are its nodes, and `tree` holds them together with the arrays and the
loops. `formula` shows it to a reader. Code that goes through a tree ends its `match` with
`assert_never`, so a new node cannot be overlooked.
"""
