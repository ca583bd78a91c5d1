"""Following an output of a RASR flow network back to the cache that it comes from."""

import os
from collections.abc import Sequence
from xml.etree.ElementTree import Element, ParseError

from recipe.base.errors import DataError
from recipe.base.files import read_bytes, reason
from recipe.compat.rasr.settings import MAX_DEPTH, Settings

_CACHE = "generic-cache"


def cache_behind(settings: Settings, scope: str, output: str) -> str:
    """The path of the cache that the network `scope.file` gives at `output`, or "" if there is none.

    A node that computes something is noted in `settings.unsupported`.
    """
    name, folders = settings.get(f"{scope}.file"), settings.folders
    for _ in range(MAX_DEPTH):
        path, network = _read_network(name, folders)
        first_output = next((port.get("name") for port in network.findall("out")), None)
        target = f"{network.get('name', 'network')}:{output or first_output}"
        source = next((link.get("from", "") for link in network.findall("link") if link.get("to") == target), None)
        if source is None:
            return ""
        node_name, _, output = source.partition(":")
        node = next((node for node in network.findall("node") if node.get("name") == node_name), None)
        if node is None:
            raise DataError(f"{path}: has a link from {node_name!r}, but no such node")
        scope = f"{scope}.{node_name}"
        name = settings.resolve(node.get("filter", ""), scope)
        if name == _CACHE:
            return settings.resolve(node.get("path", ""), scope) or settings.get(f"{scope}.path")
        if "." not in name and "/" not in name:
            settings.unsupported[f"the flow node {node_name!r} ({name}) in {path}"] = None
            return ""
        folders = [os.path.dirname(path), *folders]
    raise DataError(f"{path}: flow networks are nested over the limit of {MAX_DEPTH} deep")


def _read_network(name: str, folders: Sequence[str]) -> tuple[str, Element]:
    from defusedxml.ElementTree import fromstring

    path = next(filter(os.path.isfile, [name, *(os.path.join(folder, name) for folder in folders)]), name)
    try:
        return path, fromstring(read_bytes(path))
    except (ParseError, ValueError, LookupError) as error:
        raise DataError(f"{path}: is not a flow network: {reason(error)}") from None
