"""Seeded cases over shape, type, density, spectrum and k, to find where the default route is slow."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse
from inputs import Inputs
from measure import Rows, Timing, once, ours, table
from numpy.typing import NDArray

CASES = int(os.environ.get("CASES", 24))
FIRST_SEED = int(os.environ.get("FIRST_SEED", 0))
CELLS = 60_000_000
SPECTRA = ("falling", "flat", "low rank", "steep", "large column", "far row", "twins", "gaps")
# A case is a cliff if another route takes less than its time, without the start, divided by this.
CLIFF, START = 1.5, 0.1


@dataclass(frozen=True)
class Case:
    seed: int
    rows: int
    width: int
    dtype: str
    density: float
    spectrum: str
    kept: int | None

    @classmethod
    def drawn(cls, seed: int) -> "Case":
        random = np.random.default_rng(seed)
        width, density = int(10 ** random.uniform(2.3, 4.7)), float(random.choice([1, 1, 1, 0.02, 0.002]))
        rows = int(min(CELLS / (width * density) / (1 if density == 1 else 10), 400_000))
        counts = [5, 20, 100] + ([0] if min(rows, width) <= 2000 else [])
        return cls(
            seed,
            rows,
            width,
            str(
                random.choice(
                    ["float64", "float64", "float32", "float16", "int16"][: 5 if density == 1 else 3]
                )
            ),
            density,
            SPECTRA[seed % len(SPECTRA)],
            int(random.choice(counts)) or None,
        )

    def dense(self, random: np.random.Generator) -> NDArray[np.floating]:
        factors = min(self.width, {"flat": 1, "low rank": 12}.get(self.spectrum, 150))
        sizes = np.arange(1, factors + 1) ** (-2.5 if self.spectrum == "steep" else -0.6)
        scores = random.standard_normal((self.rows, factors)) * sizes
        x = scores @ random.standard_normal((factors, self.width))
        noise = {"low rank": 0, "steep": 1e-5}.get(self.spectrum, 0.3)
        return np.asarray(x + noise * random.standard_normal(x.shape, np.float32) + 1)

    def sparse(self, random: np.random.Generator) -> scipy.sparse.csr_array:
        cells = int(self.rows * self.width * self.density)
        shares = np.arange(1, self.width + 1) ** (0.0 if self.spectrum == "flat" else -0.8)
        places = (
            random.integers(self.rows, size=cells),
            random.choice(self.width, cells, p=shares / shares.sum()),
        )
        values = random.lognormal(size=cells)
        if self.spectrum == "large column":
            values[places[1] == 3] *= 1e4
        elif self.spectrum == "far row":
            values[places[0] == 3] = -99_999
        return scipy.sparse.csr_array((values.astype(self.dtype), places), (self.rows, self.width))

    def write(self, folder: Path) -> list[object]:
        """Saves the rows, and returns the arguments of their fit."""
        random, flags = np.random.default_rng(self.seed), ["-k", self.kept] if self.kept else []
        if self.density < 1:
            scipy.sparse.save_npz(folder / "case.npz", self.sparse(random), compressed=False)
            return [folder / "case.npz", *flags]
        x, far = self.dense(random), 300 if self.dtype[-2:] == "16" else 1e6
        if self.spectrum == "large column":
            x[:, 3] *= far / 10
        elif self.spectrum == "far row":
            x[3] = -far
        elif self.spectrum == "twins":
            x[:, 3] = x[:, 4]
        elif self.spectrum == "gaps" and self.dtype != "int16":
            x[random.random(x.shape, np.float32) < 0.2] = np.nan
            flags += ["--missing", "mean"]
        np.save(folder / "case.npy", (x * 50 if self.dtype == "int16" else x).astype(self.dtype))
        return [folder / "case.npy", *flags]


def rival(command: list[object], method: str, seconds: float) -> Timing | None:
    """The fit by another route, unless that is refused or takes longer."""
    try:
        return once([*command, "--method", method], timeout=seconds)
    except RuntimeError:
        return None


def sweep(inputs: Inputs) -> None:
    def rows() -> Rows:
        for case in map(Case.drawn, range(FIRST_SEED, FIRST_SEED + CASES)):
            command = list(ours("fit", *case.write(inputs.folder)))
            default = min((once(command) for _ in range(2)), key=lambda timing: timing.seconds)
            method, variances = default.printed["method"], np.array(default.printed["explained_variance"])
            others = [
                rival(command, other, default.seconds)
                for other in {"covariance", "gram", "krylov"} - {method}
            ]
            best = min([default, *filter(None, others)], key=lambda timing: timing.seconds)
            difference = np.abs(best.printed["explained_variance"] - variances) / np.where(
                variances, variances, 1
            )
            yield [
                f"{case.rows:,} x {case.width:,} {case.dtype}"
                + (f", {case.density:.1%}" if case.density < 1 else ""),
                case.spectrum,
                case.kept or "all",
                f"{method}, {default.printed['passes']}",
                f"{default.seconds:.2f}",
                f"{default.megabytes:.0f}",
                ""
                if best is default
                else f"{best.printed['method']}, {best.seconds:.2f} s, {difference.max():.0e} apart",
                "cliff" if default.seconds > CLIFF * best.seconds + START else "",
            ]

    table(["Rows", "Spectrum", "k", "Route, passes", "Seconds", "MB", "A faster route", ""], rows())
