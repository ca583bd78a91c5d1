"""The job that downloads a file or an archive."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from recipe.base.errors import DataError
from recipe.workflow import Job, Task


class DownloadJob(Job):
    """Downloads a file, or downloads and unpacks a tar archive. An interrupted download is resumed.

    Args:
        url: An http or https address.
        target_filename: The output's name. By default, it is the last part of the address.
        checksum: The file's SHA-256, or with `unpack` its `content_digest`. With a checksum the address is not hashed,
            so changing to a mirror reruns nothing.
        unpack: Unpack the download as a tar archive. These glob patterns choose the files that the checksum covers.
        advice: Ends the error message if the address can't be fetched.

    Attributes:
        out_file: The file, or the unpacked folder.

    Example:
        lexicon = DownloadJob("https://example.org/lexicon.txt").out_file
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
        # A mini task runs on the login node, which is often the only one that reaches the internet.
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
