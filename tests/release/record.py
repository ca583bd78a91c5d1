"""Records what the tests compare with. README.md says when that is allowed.

python -m tests.release.record CHECKOUT_OF_THE_RELEASE [ids] [names] [stored]
"""

import json
import os
import shutil
import signal
import socket
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.release.setups import ARCHIVE, HERE, LISTINGS, PLACEHOLDER, Setup, replace_everywhere


def ids(setup):
    for name in LISTINGS:
        (HERE / f"ids/{name}.txt").write_text(setup.listing(name), encoding="utf-8")


def names(setup):
    """names.txt was chosen from the manual. This fills in its arguments."""
    (HERE / "names.txt").write_text(setup.run("python", HERE / "signatures.py", HERE / "names.txt"))
    (HERE / "layers.txt").write_text(setup.run("python", HERE / "layer_options.py"))


def stored(setup):
    setup.run("sis", "manager", "config/tones.py")
    # Only this first part clips, so a training that starts afresh doesn't reach the weights of one that resumes.
    first_part = ["++model", "stopped/epoch", "++gradient_clip", "0.05"]
    setup.run("boulder", "run", "resume.config", *first_part, status=-signal.SIGTERM, STOP_AT_STEP="8")
    for name, checkpoint in {"after-epoch": "epoch.001.h5", "within-epoch": "epoch.002.unfinished.h5"}.items():
        (setup / name).mkdir()
        shutil.copy(setup / "stopped" / checkpoint, setup / name)
        setup.run("boulder", "run", "resume.config", "++model", f"{name}/epoch")
        (setup / name / "epoch.002.h5").rename(setup / f"stopped/resumed-{name}.h5")
    transcript = setup.run(
        "boulder", "transcribe", "output/tones/model", "tones/test1.wav", "--word-times", "--format", "json"
    )
    (setup / "transcript.json").write_text(json.dumps(json.loads(transcript)))

    shutil.rmtree(setup / "work/.digests", ignore_errors=True)  # a cache, by this machine's paths and times
    host = socket.gethostname()
    replacements = {setup.path: PLACEHOLDER, setup.commands.parents[1]: "/CHECKOUT"}
    replacements |= {form.format(host): form.format("HOST") for form in (" {}, process", "'host': '{}'")}
    for old, new in replacements.items():
        replace_everywhere(setup.path, str(old), new)
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for name in ("work", "alias", "output", "stopped", "transcript.json"):
            archive.add(setup / name, name, filter=_anonymous)


def _anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


if __name__ == "__main__":
    checkout, *parts = sys.argv[1:]
    for part in (ids, names, stored):
        if part.__name__ in parts or not parts:
            with tempfile.TemporaryDirectory() as folder:
                part(Setup(os.path.join(folder, "setup"), Path(checkout).resolve() / ".venv/bin"))
