"""Say why two jobs have different ids."""

import argparse
import os
from typing import Any

from recipe.base.errors import BoulderError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="JOB_A", help="a job's folder, alias, id or part of an id; or a config file")
    parser.add_argument("second", metavar="JOB_B", help="another of the same")


def main(arguments: argparse.Namespace) -> None:
    print("\n".join(_explain(arguments.first, arguments.second)))


def _explain(first: str, second: str) -> list[str]:
    """Lines that say how two jobs differ, or two config files."""
    from recipe.returnn.identity.diff.difference import differences, summary
    from recipe.returnn.identity.diff.job_differences import explain_jobs
    from recipe.tasks.unhashed import unhashed_arguments
    from recipe.workflow.inspection.folders import JobFolder, find_job

    is_file = [os.path.isfile(name) for name in (first, second)]
    if all(is_file):
        return summary(differences(_config_form(first), _config_form(second))) or ["The configs are the same."]
    if any(is_file):
        find_job(second if is_file[0] else first)
        raise BoulderError("give two jobs or two config files, not one of each")
    a, b = (JobFolder(find_job(name)) for name in (first, second))
    return [f"Both are {a.name}."] if a.name == b.name else explain_jobs(a, b, lambda job: unhashed_arguments(job.path))


def _config_form(path: str) -> dict[str, Any]:
    from recipe.compat.configs.load import variables_of
    from recipe.compat.configs.translation import TRANSLATED_KEYS
    from recipe.returnn.identity.canonical import readable_form, with_looked_up_keys
    from recipe.returnn.identity.snapshot import UnsupportedValue, snapshot
    from recipe.returnn.run.config.options import KEY_TYPES
    from recipe.tasks.config import UNHASHED_KEYS

    values = variables_of(path)
    if not values.keys() & {"network", "get_network"}:
        raise BoulderError(f"{path}: has no network. It must be a config for `boulder run`.")
    keys = (values.keys() & {*KEY_TYPES, *TRANSLATED_KEYS}) - UNHASHED_KEYS
    try:
        return readable_form(with_looked_up_keys({key: snapshot(values[key], key) for key in sorted(keys)}, values))
    except UnsupportedValue as error:
        raise BoulderError(f"{path}: {error}") from None
