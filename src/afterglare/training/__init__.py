"""Whatever takes gradient steps, and the data that it needs."""
