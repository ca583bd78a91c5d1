"""Digests of Python code that ignore comments and layout, and are the same in every version of Python."""

import ast
import copy
import json
import linecache
import re
import symtable
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from types import CodeType, FunctionType
from typing import Any

Definition = ast.FunctionDef | ast.Lambda

_WITHOUT_EFFECT = {"ctx", "kind", "type_comment", "type_ignores", "type_params", "annotation", "returns"}
_PRIVATE_NAME = re.compile(r"\b__\w+\b(?<!__)")
_NAME_FIELDS = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg", ast.FunctionDef: "name"}


class UnsupportedCode(Exception):
    """Code that can't be hashed or written. The message has no subject, as in "has no source text"."""


@dataclass(frozen=True)
class FunctionCode:
    """A function's own code: without its decorators and the values of its defaults, which are hashed as objects."""

    name: str | None  # None for a lambda
    digest: str
    parameters: tuple[str, ...]  # as written, with "/", "*", "*args" and "**kwargs"
    body: str  # an expression for a lambda
    verbatim_lines: frozenset[int]  # those lines of the body that continue a string, and so can't be indented
    outer_names: tuple[str, ...]
    attribute_paths: frozenset[tuple[str, ...]]  # ("np", "linalg", "norm") for `np.linalg.norm`
    imports: tuple[str, ...]
    config_keys: tuple[str, ...]


def syntax_digest(tree: ast.AST) -> str:
    """The SHA-256 of a syntax tree, without what has no effect, such as docstrings and annotations."""
    return sha256(json.dumps(_essence(tree), sort_keys=True).encode()).hexdigest()


def plain_source(tree: ast.AST) -> str:
    """The code with only what its digest counts, for people to read. Versions of Python may word it differently."""
    tree = copy.deepcopy(tree)
    for node in ast.walk(tree):
        for name, value in ast.iter_fields(node):
            if isinstance(value, list):
                setattr(node, name, [item for item in value if not _does_nothing(item)])
            elif name == "returns" or (name == "annotation" and isinstance(node, ast.arg)):
                setattr(node, name, None)
    return ast.unparse(tree)


def _essence(node: Any) -> Any:
    """Like `ast.dump`, whose text differs between versions. Empty fields are left out, as new ones start empty."""
    if isinstance(node, ast.Constant):
        return ["Constant", ascii(node.value)]
    if isinstance(node, ast.JoinedStr):
        return ["JoinedStr", _text_parts(node)]
    if isinstance(node, ast.AST):
        fields = {name: _essence(value) for name, value in ast.iter_fields(node) if name not in _WITHOUT_EFFECT}
        return [type(node).__name__, {name: value for name, value in fields.items() if value not in (None, [])}]
    if isinstance(node, list):
        return [_essence(item) for item in node if not _does_nothing(item)]
    return node


def _text_parts(node: ast.JoinedStr) -> list[Any]:
    """Versions differ in where they cut the plain text of an f-string."""
    parts: list[Any] = [""]
    for part in node.values:
        if isinstance(part, ast.Constant):
            parts[-1] += part.value
        else:
            parts += [_essence(part), ""]
    return parts


def _does_nothing(node: Any) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def imported_modules(tree: ast.AST) -> tuple[str, ...]:
    """The modules that the code imports. A relative import keeps its dots."""
    modules = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            modules.add("." * node.level + (node.module or ""))
    return tuple(sorted(modules))


def config_keys(tree: ast.AST) -> tuple[str, ...]:
    """The keys that the code looks up with `typed_value("key")`."""
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and node.args)
    keys = (call.args[0] for call in calls if getattr(call.func, "attr", None) == "typed_value")
    return tuple(sorted({key.value for key in keys if isinstance(key, ast.Constant) and isinstance(key.value, str)}))


@lru_cache(maxsize=1024)
def parse_expression(code: str) -> ast.expr | None:
    """None if the text is no expression. The tree is shared, so it must not be changed."""
    try:
        return ast.parse(code.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        return None


@lru_cache(maxsize=1024)
def function_tree(code: FunctionCode) -> ast.Module:
    """The function's definition. The tree is shared, so it must not be changed."""
    parameters = ", ".join(code.parameters)
    if code.name is None:
        return ast.parse(f"lambda {parameters}: ({code.body})")
    lines = (line if i in code.verbatim_lines else f" {line}" for i, line in enumerate(code.body.split("\n")))
    return ast.parse("\n".join([f"def _({parameters}):", *lines]))


def function_code(function: FunctionType) -> FunctionCode:
    """The code of a live function, read from its source file."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename)
    if not lines:
        raise UnsupportedCode("has no source text. Define it in a file.")
    file = _source_file("".join(lines))
    return file.describe(file.definition_of(code))


class _SourceFile:
    def __init__(self, text: str) -> None:
        self.lines = text.encode().split(b"\n")  # columns count bytes
        self.definitions: dict[tuple[int, str], list[Definition]] = {}
        self.described: dict[Definition, FunctionCode] = {}
        self.class_around: dict[ast.AST, str] = {}
        has_private_names = _PRIVATE_NAME.search(text)
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ClassDef) and has_private_names:  # An inner class comes later, and wins.
                self.class_around |= dict.fromkeys(ast.walk(node), node.name)
            elif isinstance(node, ast.Lambda):
                self.definitions.setdefault((node.lineno, "<lambda>"), []).append(node)
            elif isinstance(node, ast.FunctionDef):
                first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
                self.definitions.setdefault((first_line, node.name), []).append(node)

    def definition_of(self, code: CodeType) -> Definition:
        candidates = self.definitions.get((code.co_firstlineno, code.co_name), [])
        if len(candidates) > 1:  # lambdas on one line: ours is the innermost that holds most of the instructions
            held = {node: _instructions_within(code, node.body) for node in candidates}
            candidates = [node for node, count in held.items() if count == max(held.values()) > 0]
            # Python 3.12 keeps no position in a lambda that returns a constant.
            candidates = candidates or [node for node in held if _compiles_to(node, code)]
        if not candidates:
            raise UnsupportedCode(f"is not found in line {code.co_firstlineno} of {code.co_filename}.")
        return max(candidates, key=lambda node: node.col_offset)

    def describe(self, node: Definition) -> FunctionCode:
        if node not in self.described and (mangled := _with_mangled_names(node, self.class_around.get(node, ""))):
            file = _SourceFile(ast.unparse(mangled))
            self.described[node] = file.describe(next(iter(file.definitions.values()))[0])
        if node not in self.described:
            bare = _without_header_values(node)
            body, verbatim_lines = self._body_text(node)
            self.described[node] = FunctionCode(
                name=getattr(node, "name", None),
                digest=syntax_digest(bare),
                parameters=tuple(filter(None, ast.unparse(bare.args).split(", "))),
                body=body,
                verbatim_lines=verbatim_lines,
                outer_names=_outer_names(bare),
                attribute_paths=_attribute_paths(bare),
                imports=imported_modules(bare),
                config_keys=config_keys(bare),
            )
        return self.described[node]

    def _body_text(self, node: Definition) -> tuple[str, frozenset[int]]:
        """The user's own text, comments included: `ast.unparse` differs between versions."""
        parts: list[Any] = [node.body] if isinstance(node, ast.Lambda) else node.body
        first, last = parts[0], parts[-1]
        start = min(part.lineno for part in [first, *getattr(first, "decorator_list", [])])
        lines = self.lines[start - 1 : last.end_lineno]
        margin = lines[0][: first.col_offset]
        if isinstance(node, ast.Lambda):
            lines[-1] = lines[-1][: last.end_col_offset]
        lines[0] = lines[0][first.col_offset :]
        strings = (n for part in parts for n in ast.walk(part) if isinstance(n, ast.Constant | ast.JoinedStr))
        verbatim = frozenset(line - start + 1 for n in strings for line in range(n.lineno, n.end_lineno or 0))
        dedented = (line if i == 0 or i in verbatim else line.removeprefix(margin) for i, line in enumerate(lines))
        text = b"\n".join(dedented).decode()
        if isinstance(node, ast.Lambda) and (len(lines) > 1 or isinstance(first, ast.NamedExpr | ast.Yield)):
            text = f"({text})"
        return text, verbatim


@lru_cache(maxsize=64)
def _source_file(text: str) -> _SourceFile:
    try:
        return _SourceFile(text)
    except SyntaxError as error:
        raise UnsupportedCode(f"is in a file that no longer parses (line {error.lineno}).") from None


def _with_mangled_names(node: Definition, class_name: str) -> Definition | None:
    """A method as Python compiles it, with `_Class__x` for `__x`. None if it has no such name."""
    if not class_name.strip("_"):
        return None
    node, is_changed = copy.deepcopy(node), False
    for inner in ast.walk(node):
        field = _NAME_FIELDS.get(type(inner))
        if field and _PRIVATE_NAME.fullmatch(name := getattr(inner, field)):
            setattr(inner, field, f"_{class_name.lstrip('_')}{name}")
            is_changed = True
    return node if is_changed else None


def _instructions_within(code: CodeType, body: Any) -> int:
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return sum(
        start <= (line, column) and (end_line, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if column is not None
    )


def _compiles_to(node: Any, code: CodeType) -> bool:
    constants = compile(ast.Expression(node), "<lambda>", "eval").co_consts
    ours = [constant for constant in constants if isinstance(constant, CodeType)][-1]
    return len({(each.co_code, repr(each.co_consts), each.co_varnames) for each in (ours, code)}) == 1


def _without_header_values(node: Definition) -> ast.FunctionDef:
    """The definition as a `def` of a fixed name, without decorators, defaults and annotations."""
    node = copy.deepcopy(node)
    bare: Any = ast.parse("def function(): pass").body[0]
    bare.args = node.args
    bare.args.defaults, bare.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    bare.body = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
    for inner in ast.walk(bare):
        if isinstance(inner, ast.Global):
            raise UnsupportedCode(f"declares `global {inner.names[0]}`, so its result depends on what ran before.")
        if isinstance(inner, ast.arg):
            inner.annotation = None
        elif isinstance(inner, ast.FunctionDef):
            inner.returns = None
        elif isinstance(inner, ast.AnnAssign):
            inner.annotation = ast.Constant(None)
    return bare


def _outer_names(definition: ast.FunctionDef) -> tuple[str, ...]:
    try:
        tables = symtable.symtable(ast.unparse(definition), "<function>", "exec").get_children()
    except SyntaxError:
        raise UnsupportedCode("declares a name `nonlocal`, so its result depends on what ran before.") from None
    names = set()
    while tables:
        table = tables.pop()
        names |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and not symbol.is_local()}
        tables += table.get_children()
    return tuple(sorted(names))


def _attribute_paths(tree: ast.AST) -> frozenset[tuple[str, ...]]:
    inner = {node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    paths = set()
    for node in ast.walk(tree):
        if node not in inner:
            path: tuple[str, ...] = ()
            while isinstance(node, ast.Attribute):
                path, node = (node.attr, *path), node.value
            if isinstance(node, ast.Name):
                paths.add((node.id, *path))
    return frozenset(paths)
