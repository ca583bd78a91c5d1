"""What the user's code reads from outside the config: environment variables, files, the clock and random numbers.

The reads are found in the syntax tree, so no code has to run. Variables and files then count for the job's id.
"""

import ast
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from recipe.returnn.identity.delayed import identify
from recipe.returnn.identity.nodes import (
    Call,
    Class,
    CodeWrapper,
    Function,
    Import,
    Instance,
    UnsupportedValue,
    is_layer,
    walk,
)
from recipe.returnn.identity.syntax import function_tree, parse_expression
from recipe.workflow import DelayedBase, input_path, tk

# These say where and as whom a job runs. The worker's own values apply, and none is hashed or written down.
_MACHINE_VARIABLE = re.compile(
    r"HOME|HOSTNAME|JOB_ID|LOGNAME|PWD|TE?MP|TMPDIR|USER|(LD_LIBRARY_|PYTHON)?PATH|CUDA_VISIBLE_DEVICES|\w+_NUM_THREADS"
    r"|TF_CPP_\w+|(SLURM|SGE)_\w+|(\w+_)?(SECRET|PASSWORD|API_KEY|ACCESS_KEY)"
    r"|(?!(\w+_)?(BLANK|BOS|END|EOS|MASK|PAD|SEP|SOS|START|UNK)_TOKEN)(\w+_)?TOKEN"  # a credential, but not a label
)
_VARIABLE_READERS = ("environ", "environb", "getenv", "getenvb", "expandvars")
_ENVIRONMENT = (Import("os", "environ"), Import("os", "getenv"))
_FILE_READERS = {"open", "load", "loadtxt", "genfromtxt", "fromfile", "read_csv", "read_text", "read_bytes", "File"}
# Text without any of these words reads no variable and no file.
WORDS_OF_READS = (*_VARIABLE_READERS, *(f"{reader}(" for reader in _FILE_READERS))
_PATH_MAKERS = ("pathlib.Path", "os.path.join", "posixpath.join", "os.fspath", "?.str")
_SYSTEM_FOLDERS = ("/dev/", "/etc/", "/proc/", "/sys/")
_CLOCK = re.compile(r"time\.(time|time_ns|localtime|gmtime)|datetime\.\w+\.(now|utcnow|today)")
_RANDOM = re.compile(r"(numpy\.)?random\.\w+|os\.urandom|uuid\.uuid[14]|secrets\.\w+")
_SEEDING = ("seed", "default_rng", "Random", "RandomState", "Generator", "SeedSequence", "PCG64", "Philox", "MT19937")


@dataclass
class Reads:
    """The names of what code reads. `unrepeatable` has the calls of the clock and of unseeded random numbers."""

    variables: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    unrepeatable: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Surroundings:
    """The values of the variables (None where unset) and the files that some code reads, as they were at loading."""

    variables: dict[str, str | None] = field(default_factory=dict)
    files: dict[str, tk.Path] = field(default_factory=dict)

    def captured(self, reads: Reads) -> "Surroundings":
        """The values for `reads`: those that this holds already, and otherwise the present ones."""
        for call in sorted(reads.unrepeatable):
            warnings.warn(
                f"a job's code calls {call}(), so the job's id does not determine its result, and a resumed job may "
                "differ. Use a generator with a fixed seed, or compute the value in the config and pass it in.",
                stacklevel=1,
            )
        variables = {name: self.variables.get(name, os.environ.get(name)) for name in sorted(reads.variables)}
        files = {name: self.files[name] if name in self.files else input_path(name) for name in sorted(reads.files)}
        return Surroundings(variables, files)

    def hashed(self, identify: Callable[[DelayedBase], Any] = identify) -> dict[str, Any]:
        """Keys to add to a snapshot. An unset variable adds none, which keeps the ids of released configs."""
        variables = {f"os.environ[{name!r}]": value for name, value in self.variables.items() if value is not None}
        return variables | {f"the file {name!r}": identify(path) for name, path in self.files.items()}

    def source(self) -> str:
        """Source that gives a worker the captured variables."""
        if not self.variables:
            return ""
        importing = "from recipe.returnn.identity.rebuilding import set_environment as _set_environment"
        return f"{importing}\n_set_environment({self.variables!r})\n"


def reads_of(values: Any, modules: Mapping[str, ast.Module] | None = None) -> Reads:
    """What the code in a snapshot reads. `modules` is further code, such as a prolog, by what errors call it."""
    reads, parts = Reads(), list(walk(values))
    shared = {name: value for tree in (modules or {}).values() for name, value in _bindings(tree).items()}
    for place, tree in (modules or {}).items():
        _Scan(place, tree, shared).add_to(reads)
    named, attributes = set(), _attributes(parts)
    for part in parts:
        if isinstance(part, Function):
            scope = part.references | part.defaults
            named |= set(map(id, scope.values()))
            tree = function_tree(part.code)
            _Scan(f"the function {part.name}", tree, scope | _bindings(tree), attributes).add_to(reads)
        elif isinstance(part, CodeWrapper):
            _Scan(f"CodeWrapper({part.code!r})", part.parse(), shared).add_to(reads)
        elif is_layer(part) and isinstance(code := part.get("eval"), str) and (expression := parse_expression(code)):
            scope = part.get("eval_locals") if isinstance(part.get("eval_locals"), dict) else {}
            named |= set(map(id, scope.values()))
            _Scan(f"the eval code {code!r}", expression, scope).add_to(reads)
    for part in parts:
        if isinstance(part, Import) and part in _ENVIRONMENT and id(part) not in named:
            raise _unknown_variable(f"a value of the config holds os.{part.name}, and so")
    return reads


def _unknown_variable(place: str) -> UnsupportedValue:
    return UnsupportedValue(
        f"{place} reads environment variables whose names are not written out, so they can't count for the job's id. "
        'Write os.environ["NAME"], or read the variable in your experiment and pass its value in.'
    )


def _attributes(parts: Iterable[Any]) -> dict[str, list[Any]]:
    """By its name, the values that an attribute has in any of the classes and instances."""
    found: dict[str, list[Any]] = {}
    for part in parts:
        values = part.attributes if isinstance(part, Class) else part.state if isinstance(part, Instance) else None
        for name, value in values.items() if isinstance(values, dict) else ():
            found.setdefault(name, []).append(value)
    return found


def _as_text(value: Any) -> list[str]:
    """The snapshot of a string or a path as text, or nothing."""
    if isinstance(value, Call) and isinstance(value.maker, Import) and value.maker.module == "pathlib":
        value = value.args[0]
    return [value] if isinstance(value, str) else []


def _bindings(tree: ast.AST) -> dict[str, Any]:
    """What the code imports, and the names that it only ever gives one string."""
    found: dict[str, Any] = {}
    stored = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                found |= {alias.asname or alias.name: Import(alias.name) for alias in names}
            case ast.ImportFrom(module=str(module), names=names):
                found |= {alias.asname or alias.name: Import(module, alias.name) for alias in names}
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=str(text))):
                found[name] = text if stored.count(name) == 1 else None
    return found


class _Scan:
    """Finds the reads of one piece of code.

    Args:
        place: What errors call the code.
        tree: The code.
        scope: The values of the names that it uses, as far as they are known.
        attributes: The values that `self.NAME` may have, by NAME.
    """

    def __init__(
        self, place: str, tree: ast.AST, scope: Mapping[str, Any], attributes: Mapping[str, list[Any]] | None = None
    ) -> None:
        self.place, self.scope, self.attributes = place, scope, attributes or {}
        self.parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)} | {tree: tree}

    def add_to(self, reads: Reads) -> None:
        calls = [(self.dotted(node.func), node) for node in self.parents if isinstance(node, ast.Call)]
        for node in self.parents:
            if isinstance(node, ast.Name | ast.Attribute):
                reads.variables.update(name for name in self.variables(node) if not _MACHINE_VARIABLE.fullmatch(name))
        reads.files.update(name for function, call in calls for name in self.files(function, call))
        reads.unrepeatable.update(_unrepeatable(calls))

    def dotted(self, node: ast.expr) -> str:
        """A name such as `os.environ.get`, with imports' own names in place of their aliases."""
        if isinstance(node, ast.Attribute):
            return f"{self.dotted(node.value)}.{node.attr}"
        if not isinstance(node, ast.Name):
            return "?"
        value = self.scope.get(node.id)
        return ".".join(filter(None, [value.module, value.name])) if isinstance(value, Import) else f"?.{node.id}"

    def value(self, node: ast.expr) -> Any:
        """The value of a constant, a name or an attribute of the user's module, or None if it is not known."""
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return self.scope.get(name)
            case ast.Attribute(value=owner, attr=name) if isinstance(module := self.value(owner), Call):
                return module.keywords.get(name) if module.maker == Import("types", "SimpleNamespace") else None
        return None

    def texts(self, node: ast.expr) -> list[str]:
        """The strings or paths that the expression may give, if it is put together from constants."""
        match node:
            case ast.Call(func=function, args=[_, *_] as parts) if self.dotted(function) in _PATH_MAKERS:
                return [os.path.join(*texts) for texts in product(*map(self.texts, parts))]
            case ast.BinOp(left=left, op=ast.Div(), right=right):
                return [os.path.join(*texts) for texts in product(self.texts(left), self.texts(right))]
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return ["".join(texts) for texts in product(self.texts(left), self.texts(right))]
            case ast.JoinedStr(values=parts):
                return ["".join(texts) for texts in product(*map(self.texts, parts))]
            case ast.FormattedValue(value=value, conversion=-1, format_spec=None):
                return self.texts(value)
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                return [text for value in self.attributes.get(name, ()) for text in _as_text(value)]
        return _as_text(self.value(node))

    def variables(self, node: ast.Name | ast.Attribute) -> list[str]:
        dotted = self.dotted(node)
        kind, parent = dotted.rpartition(".")[2], self.parents[node]
        if kind not in _VARIABLE_READERS:
            return []
        if isinstance(node, ast.Name) and dotted.startswith("?"):  # the user's own variable of such a name
            return []
        key = None
        match parent, self.parents.get(parent):
            case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(attr="update"), _:
                return []
            case ast.Subscript(value=value, slice=index), _ if value is node:
                key = index
            case ast.Compare(left=left, ops=[ast.In() | ast.NotIn()]), _:
                key = left
            case ast.Call(func=function, args=[first, *_]), _ if function is node:
                key = first
            case ast.Attribute(attr="get" | "pop" | "setdefault"), ast.Call(args=[first, *_]):
                key = first
        if key is None and self.is_passed_on(node):
            return []
        if key is None or not (names := self.texts(key)):
            raise _unknown_variable(self.place)
        return re.findall(r"\$\{?(\w+)", " ".join(names)) if kind == "expandvars" else names

    def is_passed_on(self, node: ast.AST, *, follow_variables: bool = True) -> bool:
        """Whether the environment only serves as a child process's `env=`, which would inherit it anyway."""
        while isinstance(node, ast.expr | ast.keyword) and self.parents[node] is not node:
            if isinstance(node, ast.keyword) and node.arg == "env":
                return True
            if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
                return True
            node = self.parents[node]
        match node:
            case ast.Assign(targets=[ast.Name(id=name) as target]) if follow_variables:
                uses = [use for use in self.parents if isinstance(use, ast.Name) and use.id == name and use != target]
                return bool(uses) and all(self.is_passed_on(use, follow_variables=False) for use in uses)
        return False

    def files(self, function: str, call: ast.Call) -> list[str]:
        """The existing files that the call may read, as far as their names are known."""
        if function.rpartition(".")[2] not in _FILE_READERS:
            return []
        subject = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        arguments = [*subject, *call.args, *(keyword.value for keyword in call.keywords)]
        names, *modes = [texts for texts in map(self.texts, arguments) if texts] or [[]]
        if any(re.fullmatch(r"[wax][bt+]*|r[bt]?\+[bt]?", mode) for texts in modes for mode in texts):
            return []
        return [name for name in names if os.path.isfile(name) and not name.startswith(_SYSTEM_FOLDERS)]


def _unrepeatable(calls: Iterable[tuple[str, ast.Call]]) -> Iterator[str]:
    draws = {name: bool(call.args or call.keywords) for name, call in calls if _RANDOM.fullmatch(name)}
    is_seeded = any(name.endswith(".seed") and has_arguments for name, has_arguments in draws.items())
    for name, has_arguments in draws.items():
        if not (has_arguments if name.endswith(_SEEDING) else is_seeded):
            yield name
    yield from (name for name, _ in calls if _CLOCK.fullmatch(name))
