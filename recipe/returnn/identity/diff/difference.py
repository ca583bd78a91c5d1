"""Where two forms from `readable_form` differ, in lines for people."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from recipe.returnn.identity.numbering import as_text

_DIM_NUMBER = re.compile(r"\bdim[0-9]+(?=\[)")
_WIDTH = 60


class _Absent:
    def __repr__(self) -> str:
        return "absent"


ABSENT = _Absent()


@dataclass(frozen=True)
class Difference:
    """A place in two forms, and its value in each. A form that lacks the place has `ABSENT`."""

    place: str
    old: Any
    new: Any

    def __str__(self) -> str:
        if self.old is ABSENT:
            return f"{self.place}: added, {_cut(_show(self.new))}"
        if self.new is ABSENT:
            return f"{self.place}: removed, was {_cut(_show(self.old))}"
        if _tag(self.old) == _tag(self.new) == "$source":
            old, new = _first_edit(self.old["$source"], self.new["$source"])
        else:
            old, new = _show(self.old), _show(self.new)
        note = " (other dims are shared)" if _only_sharing(self) else ""
        start = _start_of_interest(old, new)
        return f"{self.place}: {_cut(old, start)} -> {_cut(new, start)}{note}"


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[Difference]:
    """Where two forms differ. A new dim renumbers the later ones, so mere renumbering is listed once at most."""
    keys = sorted((old | new).keys() - {"$definitions"})
    found = [each for key in keys for each in _compare(key, old.get(key, ABSENT), new.get(key, ABSENT))]
    # A definition that only one side has shows where it is used.
    before, after = old.get("$definitions", {}), new.get("$definitions", {})
    found += [each for label in before if label in after for each in _compare(label, before[label], after[label])]
    plain = [each for each in found if not _only_sharing(each)]
    return plain if any('"$dim"' in _text(each.old) + _text(each.new) for each in plain) else _few_dims(found)


def summary(found: Sequence[object], limit: int = 8) -> list[str]:
    """A line for each of the first `limit` items, and one that counts the rest."""
    lines = [str(each) for each in found[:limit]]
    return lines if len(found) <= limit else [*lines, f"and {len(found) - limit} more"]


def _few_dims(found: list[Difference]) -> list[Difference]:
    first = next(filter(_only_sharing, found), None)
    return [each for each in found if each is first or not _only_sharing(each)]


def _compare(place: str, old: Any, new: Any) -> Iterator[Difference]:
    if _text(old) == _text(new):
        return
    tag = _tag(old) if _tag(old) == _tag(new) else "$mixed"
    if tag == "$function":
        old, new = old[tag], new[tag]
        yield from _compare(f"{place}, its code", old["code"], new["code"])
        for part, title in (("names", "value of"), ("defaults", "default of"), ("options", "type of")):
            for name in sorted(old.get(part, {}) | new.get(part, {})):
                values = old.get(part, {}).get(name, ABSENT), new.get(part, {}).get(name, ABSENT)
                if ABSENT not in values or old["code"] == new["code"]:  # else the edit says it all
                    yield from _compare(f"{place}, {title} {name}", *values)
    elif tag == "$class":
        old, new = old[tag], new[tag]
        yield from _compare(f"{place}, its bases", old["bases"], new["bases"])
        yield from _compare(f"{place}, its options", old["keywords"], new["keywords"])
        yield from _compare_attributes(place, old["attributes"], new["attributes"])
    elif tag == "$instance" and _class_of(old) == _class_of(new):
        yield from _compare(place, old[tag]["call"], new[tag]["call"])
        yield from _compare_attributes(place, old[tag]["state"], new[tag]["state"])
    elif tag == "$call" and _text(old[tag][0]) == _text(new[tag][0]) and len(old[tag][1]) == len(new[tag][1]):
        for before, after in zip([*old[tag][1], old[tag][2]], [*new[tag][1], new[tag][2]], strict=True):
            yield from _compare(place, before, after)
    elif tag in ("$ordered", "$dict") and (items := _with_same_keys(old[tag], new[tag])):
        for key, before, after in items:
            yield from _compare(f"{place}[{_show(key)}]", before, after)
    elif tag is None and isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old | new):
            yield from _compare(f"{place}[{key!r}]", old.get(key, ABSENT), new.get(key, ABSENT))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _compare(f"{place}[{index}]", *pair)
    else:
        yield Difference(place, old, new)


def _compare_attributes(place: str, old: Any, new: Any) -> Iterator[Difference]:
    before, after = (dict(form["$ordered"]) if _tag(form) == "$ordered" else form or {} for form in (old, new))
    found: list[Difference] = []
    if isinstance(before, dict) and isinstance(after, dict):
        for name in sorted(before | after):
            found += _compare(f"{place}.{name}", before.get(name, ABSENT), after.get(name, ABSENT))
    yield from found or _compare(f"{place}, its attributes", old, new)


def _class_of(instance: Any) -> str:
    maker, arguments, _ = instance["$instance"]["call"]["$call"]
    return _show(arguments[0] if maker == {"$import": "copyreg:__newobj__"} else maker)


def _with_same_keys(old: list[Any], new: list[Any]) -> list[tuple[Any, Any, Any]]:
    if [_text(key) for key, _ in old] != [_text(key) for key, _ in new]:
        return []
    return [(key, before, after) for (key, before), (_, after) in zip(old, new, strict=True)]


def _text(form: Any) -> str:
    """For comparing, since in Python `1 == 1.0 == True`."""
    return "" if form is ABSENT else as_text(form)


def _tag(form: Any) -> str | None:
    key = next(iter(form)) if isinstance(form, dict) and len(form) == 1 else ""
    return key if key.startswith("$") else None


def _only_sharing(difference: Difference) -> bool:
    old, new = (_without_numbers(form) for form in (difference.old, difference.new))
    return _text(old) == _text(new)


def _without_numbers(form: Any) -> Any:
    tag = _tag(form)
    if tag == "$dim":
        return {tag: sorted(sorted(term.split("*")) for term in _DIM_NUMBER.sub("dim", form[tag]).split("+"))}
    if tag in ("$set", "$dict"):
        return {tag: sorted(map(_without_numbers, form[tag]), key=as_text)}
    if isinstance(form, dict):
        return {key: _without_numbers(value) for key, value in form.items()}
    return [_without_numbers(item) for item in form] if isinstance(form, list) else form


def _show(form: Any) -> str:
    tag = _tag(form)
    content = form[tag] if tag else form
    if tag in ("$dim", "$import", "$source", "$defined"):
        return str(content).replace("\n", "; ")
    if tag in ("$function", "$external"):
        return "a function" if tag == "$function" else "an input"
    if tag == "$instance":
        return f"an object of {_class_of(form)}"
    if tag == "$call":
        keywords = (f"{name}={_show(value)}" for name, value in content[2].items())
        return f"{_show(content[0])}({', '.join([*map(_show, content[1]), *keywords])})"
    if tag == "$array":
        return f"an array {content[1]} of {content[0]} ({content[2][:6]})"
    if tag == "$set":
        return "{" + ", ".join(map(_show, content)) + "}"
    if tag in ("$dict", "$ordered"):
        return "{" + ", ".join(f"{_show(key)}: {_show(value)}" for key, value in content) + "}"
    if isinstance(content, dict):
        keys = sorted(content, key=lambda key: (key != "class", key))
        return "{" + ", ".join(f"{key!r}: {_show(content[key])}" for key in keys) + "}"
    return "[" + ", ".join(map(_show, content)) + "]" if isinstance(content, list) else repr(content)


def _first_edit(old: str, new: str) -> tuple[str, str]:
    before, after = old.split("\n"), new.split("\n")
    _, i, j, k, end = next(edit for edit in SequenceMatcher(None, before, after).get_opcodes() if edit[0] != "equal")
    texts = ["; ".join(line.strip() for line in lines) for lines in (before[i:j], after[k:end])]
    return f"`{texts[0]}`", f"`{texts[1]}`"


def _start_of_interest(old: str, new: str) -> int:
    same = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    return 0 if same < _WIDTH - 10 else same - _WIDTH // 2


def _cut(text: str, start: int = 0) -> str:
    return ("..." if start else "") + text[start : start + _WIDTH] + ("..." if len(text) > start + _WIDTH else "")
