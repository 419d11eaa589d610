"""What graphdh says about a run when it ends, on the command line and from `Graph.summary`.

`text` puts it together. `times` has the table of a recorded run, and `payoff` says what a fast one
gained, from the facts in `replay`.
"""
