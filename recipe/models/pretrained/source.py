"""The files of a pretrained model, in a folder or on the Hugging Face Hub."""

import json
import os
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self

from recipe.base.errors import DataError
from recipe.base.files import read_text, reason

WEIGHTS, WEIGHTS_INDEX = "model.safetensors", "model.safetensors.index.json"
# Besides the weights, all files that any architecture reads.
DESCRIPTIONS = (
    "config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "tokenizer.json",
    "vocab.json",
    "added_tokens.json",
)


@dataclass(frozen=True)
class Source:
    """Where a model is: a folder, or a name on the Hub together with a commit.

    Attributes:
        place: The folder's absolute path, or the name.
        commit: The hash of the Hub's commit, or None for a folder.
    """

    place: str
    commit: str | None = None

    @classmethod
    def find(cls, name_or_folder: str | os.PathLike[str], revision: str | None = None) -> Self:
        """The folder if there is one of that name, and else the commit that `revision` names on the Hub today."""
        name = os.fspath(name_or_folder)
        if os.path.isdir(folder := os.path.abspath(os.path.expanduser(name))):
            if revision is not None:
                raise DataError(f"revision= is for a model on the Hugging Face Hub, but {name} is a folder")
            return cls(folder)
        if name.startswith(("/", ".", "~")) or name.count("/") > 1:
            raise DataError(f"there is no folder {name} with a pretrained model")
        if (config := _download(name, "config.json", revision)) is None:
            raise DataError(f"{name} is no folder, and no model with a config.json on the Hugging Face Hub")
        return cls(name, config.parent.name)  # The cache has a folder for each commit.

    def file(self, name: str) -> Path | None:
        """The file, which is downloaded if need be, or None if the model lacks it."""
        if self.commit is not None:
            return _download(self.place, name, self.commit)
        return path if (path := Path(self.place, name)).is_file() else None

    def required(self, name: str) -> Path:
        if (path := self.file(name)) is None:
            raise DataError(f"the model {self.place} lacks {name}")
        return path

    def json(self, name: str, *, optional: bool = False) -> dict[str, Any]:
        if (path := self.file(name) if optional else self.required(name)) is None:
            return {}
        try:
            content = json.loads(read_text(path))
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path}: is not JSON: {error}") from None
        if not isinstance(content, dict):
            raise DataError(f"{path}: should hold a JSON object")
        return content

    def weight_files(self) -> list[Path]:
        """The safetensors files. Other formats are never read, since loading a pickle can run code."""
        if (single := self.file(WEIGHTS)) is not None:
            return [single]
        shards = self.json(WEIGHTS_INDEX, optional=True).get("weight_map")
        if not isinstance(shards, dict):
            raise DataError(
                f"the model {self.place} has no {WEIGHTS}, and Boulder reads no other format. If you trust the model,"
                " convert it with transformers: load it, call save_pretrained(FOLDER), and pass that folder."
            )
        return [self.required(os.path.basename(str(name))) for name in sorted(set(map(str, shards.values())))]


def _download(name: str, file: str, revision: str | None) -> Path | None:
    from huggingface_hub import _CACHED_NO_EXIST, errors, hf_hub_download, try_to_load_from_cache

    try:
        # Of a commit, a file that was absent stays so. Asking again would need the network at every load.
        if len(revision or "") == 40 and try_to_load_from_cache(name, file, revision=revision) is _CACHED_NO_EXIST:
            return None
        return Path(hf_hub_download(name, file, revision=revision))
    except errors.RevisionNotFoundError:
        raise DataError(f"{name} has no revision {revision!r} on the Hugging Face Hub") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise DataError(f"{name} is no folder, and no model that the Hugging Face Hub lets you read") from None
    except OSError as error:
        cause = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__ or error
        if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code == HTTPStatus.NOT_FOUND:
            return None
        raise DataError(
            f"{file} of {name} can't be fetched from the Hugging Face Hub ({reason(cause)})."
            f" Without a network, run `hf download {name} --local-dir FOLDER` on another machine, copy FOLDER here,"
            " and pass it in place of the name."
        ) from None
