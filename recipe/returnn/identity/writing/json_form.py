"""A config's values as JSON and back, for exported models.

A value that JSON lacks, such as a tuple or a dim, is written as a dict with one key that starts with `$`.
"""

import math
from typing import Any

import numpy as np

from recipe.returnn.dims import Dim
from recipe.returnn.dims.expression import Atom, Expression, Symbol
from recipe.returnn.identity.snapshot import UnsupportedValue, snapshot


def to_json(values: dict[str, Any]) -> Any:
    """The values in a form that `json.dumps` takes. A function or any other code raises `UnsupportedValue`."""
    numbers: dict[Symbol, int] = {}
    return {key: _encode(snapshot(value, key), key, numbers) for key, value in values.items()}


def from_json(form: Any) -> Any:
    """The inverse of `to_json`. Input that it can't have written raises a `TypeError`, `ValueError` or the like."""
    return _decode(form, {})


def _encode(value: Any, place: str, numbers: dict[Symbol, int]) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple | set | frozenset):
        items = [_encode(item, place, numbers) for item in value]
        return items if isinstance(value, list) else {"$tuple" if isinstance(value, tuple) else "$set": items}
    if isinstance(value, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _encode(item, f"{place}[{key!r}]", numbers) for key, item in value.items()}
        return {"$dict": [_encode(list(pair), place, numbers) for pair in value.items()]}
    if isinstance(value, np.ndarray):
        return {"$array": [value.dtype.str, list(value.shape), _encode(value.ravel().tolist(), place, numbers)]}
    if isinstance(value, Dim):
        return {"$dim": _encode_size(value.expression, numbers)}
    raise UnsupportedValue(f"{place} is code, and an export holds only data")


def _encode_size(size: Expression, numbers: dict[Symbol, int]) -> list[list[Any]]:
    """A dim's size, which is a polynomial, as a list of terms. Each term is a coefficient followed by its factors."""
    return [
        [factor, *(_encode_atom(atom, numbers) for atom, power in monomial for _ in range(power))]
        for monomial, factor in size.terms
    ]


def _encode_atom(atom: Atom, numbers: dict[Symbol, int]) -> dict[str, Any]:
    if not isinstance(atom, Symbol):
        return {"numerator": _encode_size(atom.numerator, numbers), "divisor": atom.divisor}
    if not atom.automatic:
        return {"id": numbers.setdefault(atom, len(numbers)), "name": atom.name, "size": atom.size}
    if atom.definition is not None:
        return {"name": atom.name, "like": _encode_size(atom.definition, numbers)}
    return {"name": atom.name, "size": atom.size}


def _decode(form: Any, dims: dict[int, Dim]) -> Any:
    match form:
        case list():
            return [_decode(item, dims) for item in form]
        case {"$float": text}:
            return float(text)
        case {"$tuple": items}:
            return tuple(_decode(items, dims))
        case {"$set": items}:
            return set(_decode(items, dims))
        case {"$dict": pairs}:
            return dict(_decode(pairs, dims))
        case {"$array": [dtype, shape, items]}:
            return np.array(_decode(items, dims), dtype).reshape(shape)
        case {"$dim": terms}:
            return Dim.from_expression(_decode_size(terms, dims))
        case dict():
            return {key: _decode(item, dims) for key, item in form.items()}
    return form


def _decode_size(terms: list[list[Any]], dims: dict[int, Dim]) -> Expression:
    size = Expression.of(0)
    for factor, *atoms in terms:
        size += math.prod((_decode_atom(atom, dims) for atom in atoms), start=Expression.of(int(factor)))
    return size


def _decode_atom(atom: dict[str, Any], dims: dict[int, Dim]) -> Expression:
    if "divisor" in atom:
        return _decode_size(atom["numerator"], dims) // atom["divisor"]
    if "id" in atom:
        return dims.setdefault(atom["id"], Dim(atom["size"], atom["name"])).expression
    size = Dim.from_expression(_decode_size(atom["like"], dims)) if "like" in atom else atom["size"]
    return Dim.automatic(atom["name"], size).expression
