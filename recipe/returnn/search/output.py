"""The file that a search writes."""

from collections.abc import Sequence

from recipe.returnn.data.files import FilePath, write_text

NBest = list[tuple[float, str]]


def write_search_output(
    path: FilePath, tags: Sequence[str], results: Sequence[NBest], *, file_format: str, n_best_lists: bool
) -> None:
    """As "txt" the best text of each sequence on a line, as "py" a dict from tag to the best text or to the list."""
    best = [n_best[0][1] if n_best else "" for n_best in results]
    if file_format == "txt":
        # A line break among the labels would shift every later hypothesis to the wrong sequence.
        write_text(path, "".join(" ".join(text.splitlines()) + "\n" for text in best))
    else:
        values = results if n_best_lists else best
        lines = (f"{tag!r}: {value!r},\n" for tag, value in zip(tags, values, strict=True))
        write_text(path, "{\n" + "".join(lines) + "}\n")
