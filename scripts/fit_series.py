"""Fits the three gamma-function remainders of reference/dirichlet.py and writes their tables.

Each is a Chebyshev fit in t = 2/α − 1 ∈ [−1, 1], of the lowest degree that reaches its dtype's
precision. Run from the repository's root; it rewrites the two files named below.
"""

from pathlib import Path

import mpmath as mp

TOLERANCE = {"float": 2e-8, "double": 1e-16}
REMAINDERS = {
    "stirling": lambda a: a * (mp.loggamma(a) - (a - 0.5) * mp.log(a) + a - mp.log(2 * mp.pi) / 2),
    "digamma_gap": lambda a: a * (mp.log(a) - mp.digamma(a)),
    "trigamma_gap": lambda a: a * (a * mp.polygamma(1, a) - 1),
}
# The C++ kernel is short of arithmetic, not of tables, so it gets the entropy's two remainders as one.
CPU_ONLY = {
    "entropy_remainder": lambda a: REMAINDERS["stirling"](a) / a + (1 - 1 / a) * REMAINDERS["digamma_gap"](a)
}
NOTICE = "Written by scripts/fit_series.py. Polynomials in t = 2/α − 1, highest power first."


def fit(remainder, tolerance):
    for terms in range(4, 48):
        coefficients, error = mp.chebyfit(
            lambda t: remainder(2 / (t + 1 + 1e-20)), [-1, 1], terms, error=True
        )
        if error < tolerance:
            return [float(coefficient) for coefficient in coefficients]
    raise ArithmeticError(f"no fit reaches {tolerance}")


def rows(coefficients, digits, indent):
    numbers = [f"{coefficient:.{digits}e}," for coefficient in coefficients]
    return "\n".join(indent + " ".join(numbers[i : i + 4]) for i in range(0, len(numbers), 4))


def main():
    mp.mp.dps = 80
    python = [f'"""{NOTICE}"""\n\n# fmt: off']
    header = [f"// {NOTICE}\n#pragma once\n\nnamespace graphuq {{\n\ntemplate <class T>\nstruct Series;"]
    for ctype, tolerance in TOLERANCE.items():
        digits, bits = (8, 32) if ctype == "float" else (16, 64)
        header.append(f"\ntemplate <>\nstruct Series<{ctype}> {{")
        for name, remainder in (REMAINDERS | CPU_ONLY).items():
            coefficients = fit(remainder, tolerance)
            if name in REMAINDERS:
                python.append(f"{name.upper()}_{bits} = (\n{rows(coefficients, digits, ' ' * 4)}\n)")
            header.append(
                f"  static constexpr {ctype} {name}[] = {{\n{rows(coefficients, digits, ' ' * 6)}\n  }};"
            )
        header.append("};")
    Path("kernels/graphuq_kernels/gpu/series.py").write_text("\n".join(python) + "\n")
    Path("csrc/series.h").write_text("\n".join(header) + "\n\n}  // namespace graphuq\n")


if __name__ == "__main__":
    main()
