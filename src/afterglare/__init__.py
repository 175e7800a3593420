"""A test bench for vision-language-action policies. Its functions are in `afterglare.api`."""
