"""Rendering the HTML templates of this package."""

import math
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from synth.quality.roc import FALSE_POSITIVE_RATE


def render_page(template_name: str, **context: Any) -> str:
    loader = PackageLoader("synth.quality", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["number"] = lambda value, spec: format(value, spec) if math.isfinite(value) else "n/a"
    environment.filters["estimate"] = format
    environment.globals["false_positive_rate"] = FALSE_POSITIVE_RATE
    return environment.get_template(template_name).render(**context)
