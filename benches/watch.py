"""What a robust fit costs beside a plain one, and what judging a batch adds to a transform."""

from inputs import EMBED, TABLE, WIDE, Inputs
from measure import Rows, in_turns, ours, table, warm

LIMITS = ["--max-shift", 10, "--max-missing", 0.5, "--max-outliers", 0.4]


def costs(inputs: Inputs) -> Rows:
    model, scores = inputs.folder / "model", inputs.folder / "scores.npy"
    for shape in TABLE, EMBED, WIDE:
        rows = warm(inputs.npy(shape))
        fit = ["fit", rows, "-k", shape.kept]
        plain, robust = in_turns(ours(*fit, "-o", model), ours(*fit, "--robust"))
        transform = ["transform", model, rows, "-o", scores]
        scored, judged = in_turns(ours(*transform), ours(*transform, *LIMITS), rounds=4)
        yield [
            f"{shape.rows:,} x {shape.width:,}",
            f"{plain.seconds:.2f}",
            f"{robust.seconds / plain.seconds:.1f}x",
            f"{scored.seconds:.2f}",
            f"{judged.seconds / scored.seconds:.2f}x",
        ]


def watch(inputs: Inputs) -> None:
    table(["Rows", "Fit, s", "With `--robust`", "Transform, s", "With all three limits"], costs(inputs))
