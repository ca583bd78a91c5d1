"""Times the digest cache on a folder of as many files as LibriSpeech has: python benchmarks/digests.py [FILES]"""

import sys
import tempfile
import time
from pathlib import Path

from recipe.workflow import file_digests, gs, input_path

FILES_PER_FOLDER = 100


def main(count: int = 281_000) -> None:
    with tempfile.TemporaryDirectory() as gs.BASE_DIR:
        corpus = Path(gs.BASE_DIR, "corpus")
        names = [f"train/{index // FILES_PER_FOLDER}/1234-123456-{index}.flac" for index in range(count)]
        for name in names[::FILES_PER_FOLDER]:
            (corpus / name).parent.mkdir(parents=True)
        for name in names:
            (corpus / name).touch()
        time.sleep(2.1)  # Younger files aren't cached.
        calls = {
            "file_digests, first call on empty files": lambda: file_digests(corpus, names),
            "file_digests, cached": lambda: file_digests(corpus, names),
            "input_path, cached": lambda: input_path(corpus),
        }
        for title, call in calls.items():
            start = time.process_time()
            call()
            print(f"{title}: {time.process_time() - start:.2f} s of CPU time")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
