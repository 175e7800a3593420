"""The searches that make attacks. `perturbations` has what they make."""
