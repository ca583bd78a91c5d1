"""Making TensorFlow's disk cache of compilations work across processes.

TensorFlow files a compilation under the names of the traced function and of its loops' bodies. Those names end in a
count of all that the process has traced so far, which differs after a restart. Nor does it note the hardware. So here
the functions are named after their content and the hardware.
"""

import hashlib
import os
import platform
import shlex
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager.context import context as eager_context

_FOLDER_FLAG = "--tf_xla_persistent_cache_directory="
# These attributes have such counts too, and running a function needs neither.
_UNSTABLE_ATTRIBUTES = ("_gradient_op_type", "_user_specified_name")


def cached_files() -> set[str]:
    """The entries of the cache, whose folder TensorFlow takes from `TF_XLA_FLAGS`."""
    flags = shlex.split(os.environ.get("TF_XLA_FLAGS", ""))
    folders = [flag.removeprefix(_FOLDER_FLAG) for flag in flags if flag.startswith(_FOLDER_FLAG)]
    return set(os.listdir(folders[-1])) if folders and os.path.isdir(folders[-1]) else set()


class StableFunction:
    """A traced function under a name that is the same in every process. Within a trace, a call runs it through XLA."""

    def __init__(self, traced: Any) -> None:
        self._outputs, self._captured = traced.structured_outputs, traced.captured_inputs
        self.functions = _renamed(traced.function_def, traced.graph.as_graph_def().library.function)
        for function in self.functions:
            if not eager_context().has_function(function.signature.name):
                eager_context().add_function_def(function)
        main, self._graph = self.functions[-1].signature, tf.compat.v1.GraphDef()
        self._inputs = [f"input{number}" for number in range(len(main.input_arg))]
        for name, argument in zip(self._inputs, main.input_arg, strict=True):
            self._graph.node.add(name=name, op="Placeholder").attr["dtype"].type = argument.type
        call = self._graph.node.add(name="compiled", op="StatefulPartitionedCall", input=self._inputs)
        call.attr["f"].func.name = main.name
        call.attr["Tin"].list.type.extend(argument.type for argument in main.input_arg)
        call.attr["Tout"].list.type.extend(argument.type for argument in main.output_arg)
        call.attr["_XlaMustCompile"].b = True

    def __call__(self, *arguments: Any) -> Any:
        inputs = dict(zip(self._inputs, [*tf.nest.flatten(arguments), *map(tf.identity, self._captured)], strict=True))
        likes = tf.nest.flatten(self._outputs)
        names = [f"compiled:{number}" for number in range(len(likes))]
        outputs = tf.graph_util.import_graph_def(self._graph, inputs, names, name="")
        for output, like in zip(outputs, likes, strict=True):
            output.set_shape(like.shape)
        return tf.nest.pack_sequence_as(self._outputs, outputs)


def _renamed(main: Any, library: Iterable[Any]) -> list[Any]:
    """Renamed copies of the library's functions that `main` needs, and last of `main`."""
    functions = {function.signature.name: function for function in (*library, main)}
    hardware, names, kept = _hardware().encode(), {}, {}

    def rename(name: str) -> str:
        if name not in names:
            function = type(functions[name])()
            function.CopyFrom(functions[name])
            for attributes in (holder.attr for holder in (*function.node_def, *function.arg_attr.values())):
                for key in _UNSTABLE_ATTRIBUTES:
                    attributes.pop(key, None)
            for node in function.node_def:
                node.ClearField("experimental_debug_info")
                for callee in _callees(node.attr.values()):
                    callee.name = rename(callee.name)
            function.signature.name = ""
            content = hardware + function.SerializeToString(deterministic=True)
            names[name] = function.signature.name = f"boulder_{hashlib.sha256(content).hexdigest()[:32]}"
            kept[names[name]] = function
        return names[name]

    rename(main.signature.name)
    return list(kept.values())


def _callees(attributes: Iterable[Any]) -> Iterator[Any]:
    for attribute in attributes:
        yield from [attribute.func] if attribute.HasField("func") else attribute.list.func


def _hardware() -> str:
    """All that a compilation depends on besides the function."""
    gpus = {repr(tf.config.experimental.get_device_details(gpu)) for gpu in tf.config.get_visible_devices("GPU")}
    cpu = platform.machine(), np.show_config("dicts")["SIMD Extensions"]
    tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    return repr((tf.__version__, sorted(gpus) or cpu, tf32, os.environ.get("XLA_FLAGS")))
