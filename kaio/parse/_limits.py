"""The most that the parser takes. Below these, its time and memory are linear in the text."""

MAX_CHARACTERS = 64 << 20
#: Of blocks, of an array's axes, of expressions and of inlined calls.
MAX_NESTING = 100
#: In one kernel or function.
MAX_REGISTERS = 1 << 24
#: The variables and labels that ranges such as `a<8>` stand for, in a whole module.
MAX_RANGED_NAMES = 1 << 16
#: In all of a module's variables together.
MAX_VARIABLE_BYTES = 4 << 30
