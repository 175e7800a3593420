"""The operational-space control law, compiled: it runs 25 times in every control step."""

import numba
import numpy as np

_STIFFNESS = 150.0
_POSTURE_STIFFNESS = 10.0


@numba.njit(cache=True)
def write_motors(
    goal_position: np.ndarray,
    goal_orientation: np.ndarray,
    position: np.ndarray,
    orientation: np.ndarray,
    jacobian: np.ndarray,
    mass: np.ndarray,
    posture: np.ndarray,
    velocity: np.ndarray,
    home_posture: np.ndarray,
    gravity: np.ndarray,
    torque_limits: np.ndarray,
    motors: np.ndarray,
) -> None:
    """One substep of the arm in one call: a NumPy call costs as much as all of this."""
    arm = position, orientation, jacobian, mass, home_posture - posture, velocity
    torques = _arm_torques(goal_position, goal_orientation, *arm) + gravity
    motors[:] = np.minimum(np.maximum(torques, torque_limits[0]), torque_limits[1])


@numba.njit(cache=True)
def gripper_commands(command: np.ndarray, move: np.ndarray, substeps: int) -> np.ndarray:
    """One row a substep. Summed one by one, as robosuite rounds them."""
    commands = np.empty((substeps, len(command)))
    for substep in range(substeps):
        command = np.minimum(np.maximum(command + move, -1.0), 1.0)
        commands[substep] = command
    return commands


@numba.njit(cache=True)
def _arm_torques(
    goal_position: np.ndarray,
    goal_orientation: np.ndarray,
    position: np.ndarray,
    orientation: np.ndarray,
    jacobian: np.ndarray,
    mass: np.ndarray,
    posture_error: np.ndarray,
    velocity: np.ndarray,
) -> np.ndarray:
    """Joint torques (7), before gravity compensation, for a critically damped hand.

    With J the Jacobian (6, 7), M the mass matrix (7, 7), a the wanted acceleration of the hand and
    p that of the joints towards the home posture:

        tau = J' (blockdiag(J M^-1 J')^-1 a - (J M^-1 J')^-1 J p) + M p

    The block diagonal treats position and orientation apart, as LIBERO's controller does.
    """
    error = np.zeros(6)
    for axis in range(3):
        error[axis] = goal_position[axis] - position[axis]
        second, third = (axis + 1) % 3, (axis + 2) % 3
        for column in range(3):
            error[3 + axis] += 0.5 * (
                orientation[second, column] * goal_orientation[third, column]
                - orientation[third, column] * goal_orientation[second, column]
            )
    acceleration = _STIFFNESS * error - 2 * np.sqrt(_STIFFNESS) * _times(jacobian, velocity)
    posture = _POSTURE_STIFFNESS * posture_error - 2 * np.sqrt(_POSTURE_STIFFNESS) * velocity

    mobility, moved = np.zeros((6, 6)), _solve(mass, jacobian)
    for row in range(6):
        for column in range(6):
            for joint in range(len(mass)):
                mobility[row, column] += jacobian[column, joint] * moved[row, joint]
    wrench = -_solve(mobility, _times(jacobian, posture)[None])[0]
    wrench[:3] += _solve(mobility[:3, :3], acceleration[None, :3])[0]
    wrench[3:] += _solve(mobility[3:, 3:], acceleration[None, 3:])[0]
    return _times(jacobian.T, wrench) + _times(mass, posture)


# Plain loops: at this size a BLAS call costs more than the sums, and its bits vary by processor.
@numba.njit(cache=True)
def _times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    product = np.zeros(matrix.shape[0])
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            product[row] += matrix[row, column] * vector[column]
    return product


@numba.njit(cache=True, error_model="numpy")
def _solve(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """For each row, by Gaussian elimination. A positive definite matrix needs no pivoting."""
    upper, solutions, size = matrix.copy(), vectors.copy(), len(matrix)
    for pivot in range(size):
        for row in range(pivot + 1, size):
            factor = upper[row, pivot] / upper[pivot, pivot]
            for each in range(len(solutions)):
                solutions[each, row] -= factor * solutions[each, pivot]
            for column in range(pivot, size):
                upper[row, column] -= factor * upper[pivot, column]
    for row in range(size - 1, -1, -1):
        for each in range(len(solutions)):
            for column in range(row + 1, size):
                solutions[each, row] -= upper[row, column] * solutions[each, column]
            solutions[each, row] /= upper[row, row]
    return solutions
