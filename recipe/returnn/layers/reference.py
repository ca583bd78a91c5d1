"""The reference of layer classes, units and losses, made from their declarations.

python -m recipe.returnn.layers.reference > docs/layer-reference.md
"""

import inspect
from collections.abc import Callable
from typing import Any

from recipe.base.options import REQUIRED
from recipe.returnn.layers import classes  # noqa: F401
from recipe.returnn.layers.losses import LOSSES
from recipe.returnn.layers.units import UNITS
from recipe.returnn.netdict.losses import every_loss
from recipe.returnn.netdict.options import options_of
from recipe.returnn.netdict.registry import LAYER_CLASSES

_INTRODUCTION = """# Layer reference

`python -m recipe.returnn.layers.reference` writes this page from the code. [Networks](layers.md) has the options that
all classes share. An option that is on neither page is refused by name."""


def reference() -> str:
    sections = [_INTRODUCTION, "## Classes"]
    for name, entry in sorted(LAYER_CLASSES.items()):
        if name == entry.name:
            sections.append(_section(", ".join(f"`{each}`" for each in (name, *entry.aliases)), entry.build))
    sections += ["## Units", "For `rec` and `rnn_cell`. Their options go into `unit_opts`."]
    for cell in dict.fromkeys(UNITS.values()):
        names = ", ".join(f"`{name}`" for name in UNITS if UNITS[name] is cell)
        sections.append(_section(names, cell.__init__, inspect.getdoc(cell)))
    sections += ["## Losses", "Their options go into `loss_opts`.", _section("Every loss", every_loss)]
    sections += [_section(f"`{name}`", loss.build) for name, loss in sorted(LOSSES.items())]
    return "\n\n".join(sections)


def _section(title: str, declaration: Callable[..., Any], text: str | None = None) -> str:
    options = options_of(declaration)
    rows = [
        f"| `{name}` | {options.types[name].description} | {'required' if default is REQUIRED else f'`{default!r}`'} |"
        for name, default in options.defaults.items()
    ]
    table = ["\n".join(["| Option | Takes | Default |", "|---|---|---|", *rows])] if rows else []
    return "\n\n".join([f"### {title}", text or inspect.getdoc(declaration) or "", *table])


if __name__ == "__main__":
    print(reference())
