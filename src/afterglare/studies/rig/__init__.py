"""`rig`: the experiment of "Lights, Camera, Malfunction" on a real arm."""
