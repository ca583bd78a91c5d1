"""The benchmark's figures, and their Markdown tables."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Figures:
    """One engine on one case. `rates` has one for each run, and the other figures are medians."""

    name: str
    rates: list[float]
    share_of_peak: float | None
    seconds_to_first_step: float
    peak_bytes: float

    @property
    def rate(self) -> float:
        return median(self.rates)


Results = Mapping[str, Mapping[str, Figures]]  # by the case's title, and the engine's key

_RATIOS = {
    "Against RETURNN": ("boulder", "returnn"),
    "Against PyTorch": ("boulder", "torch"),
    "Against one core": ("boulder", "one_core"),
    "bfloat16 against float32": ("bfloat16", "boulder"),
}


def case_table(title: str, unit: str, rows: Iterable[Figures]) -> str:
    def cells(row: Figures) -> list[str]:
        low, rate, high = (_rounded(pick(row.rates)) for pick in (min, median, max))
        share = "" if row.share_of_peak is None else f"{row.share_of_peak:.0%}"
        spread = f"{low} to {high}" if len(row.rates) > 1 else ""
        return [row.name, rate, spread, share, f"{row.seconds_to_first_step:.1f} s", f"{row.peak_bytes / 1e9:.2f} GB"]

    return _table([title, unit, "Range", "Of the float32 peak", "To first step", "Peak memory"], map(cells, rows))


def ratio_table(results: Results) -> str:
    def ratio(rows: Mapping[str, Figures], a: str, b: str) -> str:
        return f"{rows[a].rate / rows[b].rate:.2f}" if a in rows and b in rows else ""

    lines = ([title, *(ratio(rows, *pair) for pair in _RATIOS.values())] for title, rows in results.items())
    return _table(["Boulder's speed", *_RATIOS], lines)


def baseline_table(results: Results) -> str:
    def cells(new: Figures, old: Figures) -> list[str]:
        return [
            f"{_rounded(new.rate)} / {_rounded(old.rate)} = {new.rate / old.rate:.2f}",
            _ratio(new.seconds_to_first_step, old.seconds_to_first_step),
            _ratio(new.peak_bytes / 1e9, old.peak_bytes / 1e9),
        ]

    both = {title: rows for title, rows in results.items() if rows.keys() >= {"boulder", "baseline"}}
    lines = ([title, *cells(rows["boulder"], rows["baseline"])] for title, rows in both.items())
    return _table(["Against the baseline", "Speed", "Seconds to first step", "Peak GB"], lines)


def _ratio(new: float, old: float) -> str:
    return f"{new:.2f} / {old:.2f} = {new / old:.2f}"


def _rounded(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.1f}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join(["", lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:]])
