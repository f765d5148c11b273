"""Links a kernel and the functions that it calls into one body of plain instructions and labels.

The rest of the simulator then knows nothing of calls, indexed jumps or the stack.
"""

from kaio.sim._link._linker import is_lowered, link
from kaio.sim._link._symbols import function_addresses, initial_bytes
from kaio.sim._link._system import require_system_calls

__all__ = ["function_addresses", "initial_bytes", "is_lowered", "link", "require_system_calls"]
