"""How graphuq's numba functions are compiled. Importing this imports numba."""

import os

from numba import njit
from numba.core.compiler_lock import global_compiler_lock as _lock

compiled = njit(nogil=True, cache=True)

# A fork in the middle of another thread's compilation would leave the child a lock that nobody releases.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
