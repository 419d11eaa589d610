"""From a fragment of a program to a plan for running it. Nothing here touches an array.

    fragment ──► form and numbers ──► Plan ──────────► StageGraph ──────► Strategy
    (pieces.py)    (fragment.py)    (plan.py)       (stage_graph.py)    (choices.py)

A *plan* is the fragment after the passes, with slots for its trip count and its scalars. On MPI
ranks it has messages among its ops (messages.py). A *stage graph* says how far a plan's ops may be
cut up and reordered, which is what tiling in time needs, and a *strategy* says how far they are.
A rank's stage graph also keeps its tiles clear of the messages (rank_graph.py). An output that no
step reads is stored only in the last (last_round.py), and a flat wall's kernel becomes boxes of
copies (links.py).
"""
