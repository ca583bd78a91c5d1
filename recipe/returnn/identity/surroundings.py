"""What the user's code reads from outside the config: environment variables, files, the clock and random numbers.

The reads are found in the syntax tree, so no code has to run. Variables and files then count for the job's id.
"""

import ast
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from recipe.returnn.identity.delayed import identify
from recipe.returnn.identity.nodes import Call, CodeWrapper, Function, Import, UnsupportedValue, is_layer, walk
from recipe.returnn.identity.syntax import function_tree, parse_expression
from recipe.workflow import DelayedBase, input_path, tk

# These say where and as whom a job runs. The worker's own values apply, and none is hashed or written down.
_MACHINE_VARIABLE = re.compile(
    r"HOME|HOSTNAME|JOB_ID|LOGNAME|PWD|TE?MP|TMPDIR|USER|(LD_LIBRARY_|PYTHON)?PATH|CUDA_VISIBLE_DEVICES|\w+_NUM_THREADS"
    r"|TF_CPP_\w+|(SLURM|SGE)_\w+|(\w+_)?(TOKEN|SECRET|PASSWORD|API_KEY|ACCESS_KEY)"
)
_ENVIRONMENT = (Import("os", "environ"), Import("os", "getenv"))
_FILE_READERS = {"open", "load", "loadtxt", "genfromtxt", "fromfile", "read_csv", "read_text", "read_bytes", "File"}
_SYSTEM_FOLDERS = ("/dev/", "/etc/", "/proc/", "/sys/")
_CLOCK = re.compile(r"time\.(time|time_ns|localtime|gmtime)|datetime\.\w+\.(now|utcnow|today)")
_RANDOM = re.compile(r"(numpy\.)?random\.\w+|os\.urandom|uuid\.uuid[14]|secrets\.\w+")
_SEEDING = ("seed", "default_rng", "Random", "RandomState", "Generator", "SeedSequence", "PCG64", "Philox", "MT19937")


@dataclass
class Reads:
    """`unrepeatable` are the calls that read the clock or draw unseeded random numbers."""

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
    named = set()
    for part in parts:
        if isinstance(part, Function):
            scope = part.references | part.defaults
            named |= set(map(id, scope.values()))
            tree = function_tree(part.code)
            _Scan(f"the function {part.name}", tree, scope | _bindings(tree)).add_to(reads)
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
    """`scope` has the values of the names that the code uses, as far as they are known."""

    def __init__(self, place: str, tree: ast.AST, scope: Mapping[str, Any]) -> None:
        self.place, self.scope = place, scope
        self.parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)} | {tree: tree}

    def add_to(self, reads: Reads) -> None:
        calls = [(self.dotted(node.func), node) for node in self.parents if isinstance(node, ast.Call)]
        for node in self.parents:
            if isinstance(node, ast.Name | ast.Attribute):
                reads.variables.update(name for name in self.variables(node) if not _MACHINE_VARIABLE.fullmatch(name))
        reads.files.update(name for function, call in calls if (name := self.file(function, call)))
        reads.unrepeatable.update(_unrepeatable(calls))

    def dotted(self, node: ast.expr) -> str:
        """A name such as `os.environ.get`, with imports' own names in place of their aliases."""
        if isinstance(node, ast.Attribute):
            return f"{self.dotted(node.value)}.{node.attr}"
        if not isinstance(node, ast.Name):
            return "?"
        value = self.scope.get(node.id)
        return ".".join(filter(None, [value.module, value.name])) if isinstance(value, Import) else f"?.{node.id}"

    def text(self, node: ast.expr) -> str | None:
        """The string or the path that the expression is known to give."""
        if isinstance(node, ast.Call) and self.dotted(node.func) == "pathlib.Path" and len(node.args) == 1:
            return self.text(node.args[0])
        value = self.scope.get(node.id) if isinstance(node, ast.Name) else getattr(node, "value", None)
        if isinstance(value, Call) and isinstance(value.maker, Import) and value.maker.module == "pathlib":
            value = value.args[0]
        return value if isinstance(value, str) else None

    def variables(self, node: ast.Name | ast.Attribute) -> list[str]:
        dotted = self.dotted(node)
        kind, parent = dotted.rpartition(".")[2], self.parents[node]
        if kind not in ("environ", "environb", "getenv", "getenvb", "expandvars"):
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
        if key is None or (name := self.text(key)) is None:
            raise _unknown_variable(self.place)
        return re.findall(r"\$\{?(\w+)", name) if kind == "expandvars" else [name]

    def file(self, function: str, call: ast.Call) -> str | None:
        """The existing file that the call reads, if its name is written out."""
        if function.rpartition(".")[2] not in _FILE_READERS:
            return None
        subject = [call.func.value] if isinstance(call.func, ast.Attribute) else []
        arguments = [*subject, *call.args, *(keyword.value for keyword in call.keywords)]
        name, *modes = [text for text in map(self.text, arguments) if text] or [""]
        is_written = any(re.fullmatch(r"[wax][bt+]*|r[bt]?\+[bt]?", mode) for mode in modes)
        return name if os.path.isfile(name) and not is_written and not name.startswith(_SYSTEM_FOLDERS) else None


def _unrepeatable(calls: Iterable[tuple[str, ast.Call]]) -> Iterator[str]:
    draws = {name: bool(call.args or call.keywords) for name, call in calls if _RANDOM.fullmatch(name)}
    is_seeded = any(name.endswith(".seed") and has_arguments for name, has_arguments in draws.items())
    for name, has_arguments in draws.items():
        if not (has_arguments if name.endswith(_SEEDING) else is_seeded):
            yield name
    yield from (name for name, _ in calls if _CLOCK.fullmatch(name))
