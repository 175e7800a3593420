"""LeRobot checkpoints, run by LeRobot's own classes and saved processors."""
