"""RLAssistant's names and arguments, translated onto rla.

`RLA.x` and `rla.compat.x` are one file, but Python runs it once under each name. So whatever must exist once
is in a module whose name starts with an underscore, and is always imported through `rla.compat`.
"""
