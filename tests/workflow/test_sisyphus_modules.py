"""What i6_core and i6_experiments take from Sisyphus besides jobs and paths. Both managers must give the same."""

import gzip

import pytest

from tests.support.setup_folder import ROOT

pytestmark = pytest.mark.slow

JOBS = """
import sys
from sisyphus import Task, tk

class Probe(tk.Job):
    def __init__(self, texts, root):
        self.texts, self.root, self.out = texts, root, self.output_var("found")
        self.set_keep_value(99)

    def tasks(self):
        yield Task("run", mini_task=True)

    def run(self):
        sys.path.append(self.root)
        from returnn.datasets.hdf import SimpleHDFWriter

        first = self.sh("yes | head -n 1", capture_output=True, except_return_codes=(141,))
        self.out.set([[text.estimate_text_size() for text in self.texts], len(first), SimpleHDFWriter.__name__])
"""
CONFIG = """
    import sisyphus
    from sisyphus import gs
    from sisyphus.tools import extract_paths, sis_hash, try_get
    from recipe.compat.root import FOLDER
    from recipe.mine.probe import Probe

    @tk.block()
    def probe(*names):
        with tk.block("inner"):
            return Probe([tk.Path(name) for name in names], str(FOLDER))

    def py():
        job = probe("plain", "packed")
        assert probe("plain", "packed") is sisyphus.job.created_jobs[job._sis_id()]
        assert job._sis_path("output") == f"work/{job.job_id()}/output"  # i6_core hashes this.
        assert len(extract_paths({"a": [job.out, 1]})) == 1 and try_get(tk.Delayed(2) + 1) == 3 == try_get(3)
        assert sis_hash([1, "a", None]) == "uDpeqyMPVusi"
        assert sisyphus.hash.sis_hash_helper(Probe).startswith(b"(JobSingleton, ")
        assert (gs.RECIPE_PREFIX, gs.JOB_DEFAULT_KEEP_VALUE, len(sisyphus.__path__)) == ("recipe", 50, 1)
        tk.register_output("found", job.out)
"""


def test_blocks_tools_and_imports_from_returnn_root(folder, either):
    (folder / "plain").write_text("12345")
    (folder / "packed").write_bytes(packed := gzip.compress(b"12345"))
    (folder / "recipe/mine/probe.py").write_text(JOBS)
    (folder / "recipe/returnn").symlink_to(ROOT / "recipe/returnn")  # as in a checkout
    folder.config(CONFIG)
    output = folder.run(**either)
    assert (folder / "output/found").read_text() == f"[[5, {int(3.5 * len(packed))}], 2, 'SimpleHDFWriter']\n", output
