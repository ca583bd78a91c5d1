"""Downloads."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from recipe.base.errors import DataError
from recipe.workflow import Job, Task


class DownloadJob(Job):
    """Fetches `url` as `out_file`. With a `checksum` (SHA-256) the address is not hashed, so a mirror is the same job.

    With `unpack`, the download is a tar archive and `out_file` is its folder. The checksum then covers the files that
    match those glob patterns, and holds however the archive was packed. `advice` is shown if the download fails.
    """

    def __init__(
        self,
        url: str,
        target_filename: str | None = None,
        checksum: str | None = None,
        *,
        unpack: Sequence[str] = (),
        advice: str = "",
    ) -> None:
        if urlsplit(url).scheme not in ("http", "https"):
            raise DataError(f"only http and https addresses can be downloaded, not {url!r}")
        if isinstance(unpack, str | bool):
            raise DataError(f"unpack must be a list of patterns such as ['**/*'], not {unpack!r}")
        name = _file_name(url, target_filename)
        if name in ("", ".", "..") or "/" in name:
            raise DataError(f"give a plain file name as target_filename for {url}")
        self.url = url
        self.checksum = checksum
        self.unpack = unpack
        self.advice = advice
        self.out_file = self.output_path(name)

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        url, checksum = parsed_args["url"], parsed_args["checksum"]
        name = _file_name(url, parsed_args["target_filename"])
        return super().hash({"source": checksum or url, "name": name, "unpack": parsed_args["unpack"] or None})

    def tasks(self) -> Iterator[Task]:
        # A mini task runs on the login node, which often is the only one with a network.
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        from recipe.speech.corpora.download import download, download_archive

        target = self.out_file.get_path()
        if self.unpack:
            download_archive(self.url, target, content=self.unpack, checksum=self.checksum, advice=self.advice)
        else:
            download(self.url, target, checksum=self.checksum, advice=self.advice)


def _file_name(url: str, target_filename: str | None) -> str:
    return target_filename or PurePosixPath(urlsplit(url).path).name
