"""What `--data` takes: a `collect` run, a LeRobot dataset, or LIBERO's HDF5 demonstrations."""
