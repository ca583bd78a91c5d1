"""Several mistakes in one error, so that a config can be mended in one go."""

from collections.abc import Sequence

from recipe.base.errors import NetworkError

MAX_CAUSES, MAX_PATHS = 50, 3


class NetworkFaults(NetworkError):
    """`lines` has a line for each cause, with the layers that share it."""

    def __init__(self, faults: Sequence[NetworkError]) -> None:
        by_cause: dict[str, list[NetworkError]] = {}
        for fault in sorted(faults, key=lambda fault: fault.layer or ""):
            by_cause.setdefault(fault.cause, []).append(fault)
        self.faults, self.lines = faults, [_line(alike) for alike in by_cause.values()]
        shown = self.lines[:MAX_CAUSES]
        if len(self.lines) > MAX_CAUSES:
            shown.append(f"and {len(self.lines) - MAX_CAUSES} more")
        super().__init__("\n  ".join(["these parts of the network are wrong or not supported:", *shown]))

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return NetworkFaults, (self.faults,)


def refuse(faults: Sequence[NetworkError]) -> None:
    if faults:
        raise faults[0] if len(faults) == 1 else NetworkFaults(faults)


def _line(alike: Sequence[NetworkError]) -> str:
    if len(alike) == 1:
        return str(alike[0])
    more = f" and {len(alike) - MAX_PATHS} more" if len(alike) > MAX_PATHS else ""
    return f"layers {', '.join(repr(fault.layer) for fault in alike[:MAX_PATHS])}{more}: {alike[0].cause}"
