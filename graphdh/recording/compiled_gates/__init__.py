"""The gates themselves. `gates/` says what they are, and holds what they know of a call.

`installation` compiles them and puts them in place. shortcut.hpp recognises a call, gate.hpp defers
it, and running.hpp runs it at once, with what `running` has learnt.
"""
