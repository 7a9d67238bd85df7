"""The deviation of a drawing from an Archimedean spiral."""

import numpy as np

from synth.core import lazy
from synth.core.arrays import Array

POINT_COUNT = 300
SKIPPED_POINTS = 45  # the first 15% lie so close to the centre that their angle is mostly noise


def spiral_error(xy: Array) -> float:
    """Return the residual of a linear fit of radius on angle, over the mean radius, at the optimal centre.

    `xy` is (2, time). The result is invariant to translation and to the scale of each axis. It is below 0.01
    for an exact spiral of three turns, and infinite if an axis is constant.
    """
    points = np.asarray(xy, np.float64)[:, np.linspace(0, xy.shape[1] - 1, POINT_COUNT).astype(int)]
    if not np.ptp(points, axis=1).all():
        return np.inf
    x, y = ((points - points.mean(1, keepdims=True)) / points.std(1, keepdims=True))[:, SKIPPED_POINTS:]

    def compute_error(centre: Array) -> float:
        radius = np.hypot(x - centre[0], y - centre[1])
        angle = np.unwrap(np.arctan2(y - centre[1], x - centre[0]))
        angle -= angle.mean()
        slope = angle @ radius / (angle @ angle or 1)
        return (radius - slope * angle).std() / radius.mean()

    options = {"initial_simplex": [[0, 0], [0.1, 0], [0, 0.1]]}
    bounds = [(-2, 2)] * 2  # from a distant centre, any drawing has an almost constant radius
    result = lazy.scipy.optimize.minimize(
        compute_error, [0, 0], method="Nelder-Mead", bounds=bounds, options=options
    )
    return float(result.fun)
