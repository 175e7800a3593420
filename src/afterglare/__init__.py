"""A test bench for vision-language-action policies. Its functions are in `afterglare.api`."""

import os

# Threads that spin while they wait are many times slower once another process shares the cores.
# torch reads this as it is imported. It changes no result.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
