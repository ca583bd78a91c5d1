"""Reading search output."""

from recipe.returnn.data.files import FilePath
from recipe.returnn.data.literals import read_literal
from recipe.scoring.errors import ScoringError


def read_hypotheses(path: FilePath) -> dict[str, str]:
    """The best text for each tag, from `{tag: text}` or from `{tag: [(score, text), ...]}` with the best first."""
    content = read_literal(path)
    if not isinstance(content, dict):
        raise ScoringError(f"{path}: expected a dict from tag to text, as search writes in the py format")
    best = {}
    for tag, value in content.items():
        match tag, value:
            case (str(), str(text)) | (str(), [(int() | float(), str(text)), *_]):
                best[tag] = text
            case str(), []:
                best[tag] = ""
            case _:
                raise ScoringError(f"{path}: {tag!r} should have a text or a list of (score, text), not {value!r:.60}")
    return best
