"""The name and number format of each score."""

from dataclasses import dataclass
from math import isfinite


@dataclass(frozen=True)
class Metric:
    """A score. The defaults display a fraction as a percentage."""

    name: str  # the key in metrics.json, and the column in tables
    label: str
    scale: float = 100  # from the stored value to the displayed one
    value_format: str = ".1f"
    limit_format: str = ".0f"  # of the limits of a score's interval
    unit: str = "%"
    difference_unit: str = " points"

    def format_value(self, value: float) -> str:
        return _format_number(self.scale * value, f"z{self.value_format}")

    def format_estimate(self, value: float, low: float | None, high: float | None, *, unit: str = "") -> str:
        """Format `value`, followed by its interval in brackets if it has one."""
        if low is None or high is None or not isfinite(high - low):
            return self.format_value(value) + unit
        limits = (_format_number(self.scale * limit, f"z{self.limit_format}") for limit in (low, high))
        return f"{self.format_value(value)}{unit} ({' to '.join(limits)})"

    def format_difference(self, difference: float) -> str:
        return _format_number(self.scale * difference, f"+z{self.value_format}")

    def format_difference_interval(self, low: float, high: float) -> str:
        return f"{self.format_difference(low)} to {self.format_difference(high)}"


def _format_number(value: float, specification: str) -> str:
    """Write thousands in full, where the format "g" would use an exponent."""
    return (
        f"{value:z.0f}" if specification.endswith("g") and abs(value) >= 999.5 else f"{value:{specification}}"
    )


def define_target_metric(name: str, label: str) -> Metric:
    """Define a score in the unit of a numeric target, whose magnitude is not known in advance."""
    return Metric(name, label, 1, ".3g", ".3g", "", "")


BALANCED_ACCURACY = Metric("balanced_accuracy", "balanced accuracy")
AUC = Metric("auc", "AUC")
R2 = Metric("r2", "R²", 1, ".3f", ".2f", "", "")
MAE = define_target_metric("mae", "MAE")
BASELINE_MAE = define_target_metric("baseline_mae", "MAE of the mean")
