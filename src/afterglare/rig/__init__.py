"""A LeRobot robot, a lamp, and the person who operates them."""
