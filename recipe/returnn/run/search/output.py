"""The lines of the file that a search writes."""

NBest = list[tuple[float, str]]


def output_line(tag: str, n_best: NBest, *, file_format: str, n_best_lists: bool) -> str:
    """As "txt" the best text, as "py" the entry of a dict from tag to the best text or to the list."""
    best = n_best[0][1] if n_best else ""
    if file_format == "txt":
        # A line break among the labels would shift every later hypothesis to the wrong sequence.
        return " ".join(best.splitlines()) + "\n"
    return f"{tag!r}: {n_best if n_best_lists else best!r},\n"
