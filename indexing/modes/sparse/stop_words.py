"""Words that say little about a text's subject. They are indexed, but a query leaves them out."""

_ENGLISH = """
a an the this that these those such some any
and or but nor if then than so as because while
at by for from in into of on onto to with about
am is are was were be been being do does did has have had having
can could may might must shall should will would
he she it we you they me him her them his its my our your their
what when where which who whom whose why how there
no not also s
"""
ENGLISH = frozenset(_ENGLISH.split())
