"""Limits on the text that the parser takes. Within them, its time and memory are linear."""

MAX_CHARACTERS = 64 << 20
#: The depth of blocks, of expressions and of inlined calls, and the number of an array's axes.
MAX_NESTING = 100
#: The registers that one kernel or function declares.
MAX_REGISTERS = 1 << 24
#: The variables and labels that ranges such as `a<8>` stand for, in a whole module.
MAX_RANGED_NAMES = 1 << 16
#: The bytes of all of a module's variables together.
MAX_VARIABLE_BYTES = 4 << 30
