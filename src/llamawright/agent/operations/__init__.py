"""Everything that the agent can be asked.

`queries.py` and `changes.py` declare each operation's arguments and result. The module that does
the work is imported only when it is needed, since start-up is most of what a look costs.
"""
