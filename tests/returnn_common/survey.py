"""Reads the `nn.Module` classes of a checkout of i6_experiments, and finds what they use that the stand-in lacks."""

import __future__

import ast
import contextlib
import inspect
import warnings
from dataclasses import dataclass
from pathlib import Path

from returnn_common import nn

from recipe.compat import returnn_common as stand_in
from recipe.returnn import Dim

_HARMLESS_IMPORTS = ("returnn_common", "recipe.returnn_common", "typing", "numpy", "math", "contextlib", "__future__")


@dataclass
class UsersClass:
    file: Path
    node: ast.ClassDef
    imported: dict  # the file's names for parts of the library; None for a part that the stand-in lacks


def parsed(file):
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(file.read_bytes())


def module_classes(checkout):
    """Those that derive directly from the library's `Module`. Copies of a class count once."""
    found = {}
    for file in sorted(Path(checkout).rglob("*.py")):
        if file.is_file() and b"returnn_common" in (text := file.read_bytes()) and b"Module)" in text:
            tree = parsed(file)
            imported = _imported(tree)
            for node in ast.walk(tree):
                if isinstance(node, ast.ClassDef) and any(_value(base, imported) is nn.Module for base in node.bases):
                    found.setdefault(ast.dump(node), UsersClass(file, node, imported))
    return list(found.values())


def _imported(tree):
    names = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(_HARMLESS_IMPORTS[:2]):
            for alias in node.names:
                try:
                    value = getattr(__import__(node.module, fromlist=[alias.name]), alias.name)
                except (ImportError, AttributeError):
                    value = None
                names[alias.asname or alias.name] = value
    return names


def _value(node, imported):
    if isinstance(node, ast.Attribute):
        return getattr(_value(node.value, imported), node.attr, None)
    return imported.get(node.id) if isinstance(node, ast.Name) else None


def known_attributes(classes):
    """Those of the stand-in's objects and of Python's containers, and those that the users' own files define."""
    files = {each.file for each in classes} | set(Path(stand_in.__file__).parent.glob("*.py"))
    kinds = [Dim, dict, list, str, *(value for value in vars(nn).values() if isinstance(value, type))]
    names = {name for kind in kinds for name in dir(kind)} | {"weight_decay"}
    for node in (node for file in files for node in ast.walk(parsed(file))):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            names.add(node.attr)
        elif isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("LayerState"):
            names |= {keyword.arg for keyword in node.keywords}
    return names - {"vocab"}  # Users set that one on a dim, which is immutable here.


def missing(users_class, attributes):
    """The library's names, the arguments of its functions, modules and methods, and the attributes that are unknown."""
    imported, nodes, lacking = users_class.imported, list(ast.walk(users_class.node)), set()
    members = {
        ast.unparse(node.targets[0]): kind
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)
        if isinstance(kind := _value(node.value.func, imported), type) and issubclass(kind, nn.Module)
    }
    variables = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    variables |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute):
            first = (text := ast.unparse(node)).partition(".")[0]
            if first in imported and "(" not in text:
                lacking |= {text} if _value(node, imported) is None else set()
            elif isinstance(node, ast.Attribute) and (first in variables or "(" in text):
                lacking |= {f".{node.attr}"} if node.attr not in attributes else set()
        elif isinstance(node, ast.Call):
            function, bound = _value(node.func, imported), []
            if (kind := members.get(ast.unparse(node.func))) or getattr(node.func, "attr", "").startswith("mark_as"):
                function, bound = kind.__call__ if kind else getattr(nn.Tensor, node.func.attr), [None]
            if callable(function):
                try:
                    keywords = {keyword.arg: None for keyword in node.keywords if keyword.arg}
                    inspect.signature(function).bind_partial(*bound, *node.args, **keywords)
                except TypeError as error:
                    lacking.add(f"{ast.unparse(node.func)}: {error}")
    return lacking


def definitions(file):
    """The file's functions, classes and constants, and those that it imports from its neighbours. Nothing else runs."""
    names = {"__name__": "users_code"}
    for node in parsed(file).body:
        if isinstance(node, ast.ImportFrom) and node.level:
            neighbour = file.parents[node.level - 1].joinpath(*(node.module or "").split(".")).with_suffix(".py")
            if neighbour.is_file() and b"returnn_common import nn" in neighbour.read_bytes():
                names = definitions(neighbour) | names
        elif _is_definition(node):
            with contextlib.suppress(ImportError, NameError):
                code = compile(ast.Module([node], []), file, "exec", flags=__future__.annotations.compiler_flag)
                exec(code, names)
    return names


def _is_definition(node):
    if isinstance(node, ast.Import | ast.ImportFrom):
        return (getattr(node, "module", None) or node.names[0].name).startswith(_HARMLESS_IMPORTS)
    is_constant = isinstance(node, ast.Assign) and not any(isinstance(part, ast.Call) for part in ast.walk(node))
    return is_constant or isinstance(node, ast.FunctionDef | ast.ClassDef)
