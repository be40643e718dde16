#!/usr/bin/env python3
"""Print the coefficients in ir/src/lower/{math,sine}.rs, fitted by iteratively reweighted least squares."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def fit(x: Array, y: Array, numerator: int, denominator: int) -> tuple[Array, Array]:
    """P / Q close to y in relative terms, with P(0) = y(0) and Q(0) = 1. x[0] is nearest to 0."""
    scale = np.abs(x).max()
    powers = np.vander(x / scale, max(numerator, denominator) + 1, increasing=True)[:, 1:]
    system = np.hstack([powers[:, :numerator], -y[:, None] * powers[:, :denominator]])
    weights, q = np.ones_like(x), np.ones_like(x)
    for _ in range(200):
        row = np.sqrt(weights) / (y * q)
        solution = np.linalg.lstsq(system * row[:, None], (y - y[0]) * row, rcond=None)[0]
        q = 1 + powers[:, :denominator] @ solution[numerator:]
        error = np.abs((y[0] + powers[:, :numerator] @ solution[:numerator]) / q / y - 1)
        weights = weights * error / (weights * error).mean() + 1e-12

    def unscaled(first: float, rest: Array) -> Array:
        return np.array([first, *(rest / scale ** np.arange(1, len(rest) + 1))])[::-1]

    return unscaled(y[0], solution[:numerator]), unscaled(1, solution[numerator:])


def show(name: str, coefficients: Array) -> None:
    print(f"const {name}: [f64; {len(coefficients)}] = [{', '.join(f'{c:.9e}' for c in coefficients)}];")


def odd(name: str, function: Callable[[float], float], limit: float, degrees: tuple[int, int]) -> None:
    x = np.linspace(1e-9, limit, 4000)
    y = np.array([function(each) / each for each in x])
    # Slightly above 1 at the end, so that the clamp makes large arguments give exactly 1.
    p, q = fit(x * x, y * (1 + 3e-7 * (x / limit) ** 8), *degrees)
    show(f"{name}_NUMERATOR", p)
    show(f"{name}_DENOMINATOR", q)


def digits_of_inverse_pi(count: int) -> list[int]:
    """In base 4096, each between -2048 and 2048. Pi is from Machin's formula, in integers."""
    one = 1 << 400

    def arccot(x: int) -> int:
        return sum((1 - k % 2 * 2) * (one // ((2 * k + 1) * pow(x, 2 * k + 1))) for k in range(100))

    rest, digits = (one << 12 * count) // (16 * arccot(5) - 4 * arccot(239)), []
    for _ in range(count):
        digits.append((rest + 2048) % 4096 - 2048)
        rest = (rest - digits[-1]) // 4096
    return digits[::-1]


if __name__ == "__main__":
    reduced = np.array([0, *np.linspace(-0.35, 0.35, 4000)])
    show("EXP", fit(reduced, np.exp(reduced), 5, 0)[0])
    odd("TANH", math.tanh, 9.1, (4, 4))
    odd("ERF", math.erf, 4.0, (5, 5))
    unit, half = np.linspace(1e-9, 1, 4000), np.linspace(1e-9, 0.501, 4000)
    show("ATAN", fit(unit**2, np.arctan(unit) / unit, 8, 0)[0])
    show("SINE", fit(half**2, np.sin(half * np.pi / 2) / half, 3, 0)[0])
    show("COSINE", fit(half**2, np.cos(half * np.pi / 2), 4, 0)[0])
    print(f"const INVERSE_PI: [i16; 16] = {digits_of_inverse_pi(16)};")
