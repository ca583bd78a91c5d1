"""`boulder clean` and its trash."""

import errno
import os
import re
import shutil
from pathlib import Path

import pytest

from recipe.base.errors import DataError
from recipe.workflow.bookkeeping.runs import choosing_variables
from recipe.workflow.cleaning import trash
from tests.support.setup_folder import HEADER, SetupFolder, wait_until

pytestmark = pytest.mark.slow

CHOSEN = """
    def py():
        first = Write(os.environ.get("ASR_CORPUS", "demo"), mini=True)
        tk.register_output("grown", Grow(first.length).out)
        tk.register_callback(lambda n: tk.register_output("called", Write("z" * n.get()).out), first.length)
        tk.register_report("report", {"n": first.length}, template="{n}")
"""
OLD = "        tk.register_output('old', Write('o' * 5000).add_alias('old').out)\n"


def listed(output):
    return re.findall(r"^ *([\d.]+ \w+)  (work/.*)", output, re.MULTILINE)


def test_clean_lists_and_then_removes_only_what_no_config_uses(folder, either):
    folder.config(CHOSEN + OLD)
    folder.run(**either, ASR_CORPUS="an4")
    old = (folder / "alias/old").resolve()
    folder.config(CHOSEN)
    (folder / "output/report").write_text("as it was")
    jobs = folder.job_folders()

    ((size, name),) = listed(folder.boulder("clean", **either))  # what ran with another variable is in use
    assert folder / name == old
    assert float(size.removesuffix(" kB")) > 10
    assert len(listed(folder.boulder("clean", "config/x.py", **either))) == len(jobs) == 5
    assert folder.job_folders() == jobs

    assert "Removed 1 folder(s)" in folder.boulder("clean", "--remove", **either)
    assert folder.job_folders() == [job for job in jobs if job != old]
    assert sorted(os.listdir(folder / "output")) == ["called", "grown", "report"]
    assert not os.listdir(folder / "alias")
    assert (folder / "output/report").read_text() == "as it was"


def test_clean_keeps_what_may_still_be_needed(folder, tmp_path):
    folder.config("for name in 'abc': tk.register_output(name, Write(name).out)\ntk.register_output('x', Train().out)")
    manager = folder.start()
    wait_until(lambda: len(os.listdir(folder / "output")) == 3 if (folder / "output").exists() else False)
    wait_until(lambda: "train" in folder.calls())
    a, b, c = ((folder / "output" / name).resolve().parents[1] for name in "abc")
    assert "another manager is already running" in folder.boulder("clean", "--remove", status=1)
    manager.kill()
    manager.wait()

    folder.config("1 / 0")
    assert "ZeroDivisionError" in folder.boulder("clean", "--remove", status=1)
    assert "there is no config config/y.py" in folder.boulder("clean", "--remove", "config/y.py", status=1)
    assert len(folder.job_folders()) == 4

    # One is read as a plain path, one is imported from another setup, and one still runs.
    folder.config("tk.register_output('z', Write('z', input_path('output/a')).out)")
    (c / "finished").unlink()
    b.symlink_to(shutil.move(b, tmp_path / "elsewhere"))
    folder.boulder("clean", "--remove")
    assert folder.job_folders() == [*folder.job_folders("Train.*"), a] and len(folder.job_folders()) == 2
    assert (tmp_path / "elsewhere/output/text").read_text() == "b"
    assert not c.exists()


def test_clean_keeps_the_jobs_behind_a_file_and_finishes_an_interrupted_removal(folder):
    folder.config("tk.register_output('manifest', Write('manifest', Write('audio', mini=True).out, mini=True).out)")
    folder.run()
    jobs = folder.job_folders()
    (folder / "work/mine/jobs/Write.abc.cleared.0123/output").mkdir(parents=True)  # its `info` went first
    folder.config("tk.register_output('z', Write('z', input_path('output/manifest')).out)")
    assert "Removed 1 folder(s)" in folder.boulder("clean", "--remove")
    assert folder.job_folders() == jobs and len(jobs) == 2


def results(folder):
    return sorted(file.read_text() for file in folder.job_folders("*/output/text"))


def forget_records(folder):
    """Leaves the work folder as Boulder 0.1 would have."""
    shutil.rmtree(folder / "work/.wanted")


def test_runs_count_with_the_variables_that_chose_them_after_an_edit_and_a_renaming(folder, either):
    config = "tk.register_output('x', Write(os.environ.get('MY_TEXT', 'default')).out)\n"
    folder.config(config + "tk.register_output('old', Write(os.environ['MY_TOKEN'][0]).out)")
    for text in ("one", "two"):
        folder.run(**either, MY_TEXT=text, MY_TOKEN="secret")
    assert not any("secret" in record.read_text() for record in (folder / "work/.wanted").iterdir())
    folder.config(config)
    (folder / "config/x.py").rename(folder / "config/y.py")
    folder.boulder("clean", "--remove", **either, MY_TEXT="three", MY_TOKEN="secret")
    assert results(folder) == ["one", "two"]


def test_a_choice_that_no_variable_shows_is_kept_until_configs_are_named(folder):
    folder.config("tk.register_output('x', Write(open('choice').read()).out)")
    for text in ("one", "two"):
        (folder / "choice").write_text(text)
        folder.run()
    assert re.search(r"Keeping 1 folder.*config/x.py` needed them", folder.boulder("clean", "--remove"))
    assert results(folder) == ["one", "two"]
    folder.boulder("clean", "--remove", "config/x.py")
    assert results(folder) == ["two"]


@pytest.mark.parametrize(
    ("choice", "shown"),
    [
        ("Path('choice').read_text() and os.listdir('choices')[0]", "./choice, ./choices"),
        ("os.getenv('corpus'.upper()) and os.environ.get('CORPUS_KEY', 'two') or 'two'", "$CORPUS, $CORPUS_KEY"),
    ],
)
def test_a_choice_that_is_not_recorded_is_kept_after_an_edit(folder, either, choice, shown):
    config = f"tk.register_output('x', Write({choice}).out)\n"
    folder.config(config)
    (folder / "choices").mkdir()
    for name in ("choice", "choices/one"):
        (folder / name).write_text("one")
    folder.run(**either, CORPUS="mine", CORPUS_KEY="one")
    (folder / "output/x").unlink()
    (folder / "choice").write_text("two")
    (folder / "choices/one").rename(folder / "choices/two")
    folder.config(config + "# a comment")
    assert f"read what differs now: {shown}." in folder.boulder("clean", "--remove", **either)
    assert results(folder) == ["one"]


def test_a_tokenizer_is_no_secret(monkeypatch):
    for name in ("ASR_TOKENIZER", "ASR_TOKEN"):
        monkeypatch.setenv(name, "bpe")
    assert choosing_variables([]).keys() & {"ASR_TOKENIZER", "ASR_TOKEN"} == {"ASR_TOKENIZER"}


def test_jobs_that_are_named_in_text_or_read_by_the_config_stay(folder):
    folder.config("for name in 'abc': tk.register_output(name, Write(name).out)")
    folder.run()
    folder.config("""
        text = open("output/a").read()
        tk.register_output("x", Write({"load": [f"--model={os.path.realpath('output/b')}"]}).out)
    """)
    moved = SetupFolder(shutil.copytree(folder.path, folder.path.with_name("moved"), symlinks=True))
    for name in "ab":
        (moved / "output" / name).unlink()
        (moved / "output" / name).symlink_to(
            next(file for file in moved.job_folders("*/output/text") if file.read_text() == name)
        )
    (moved / "output/c").rename(moved / "output/for the paper")  # This link still leads to the old place.
    assert re.search("^Keeping 1 .*links under output/", moved.boulder("clean", "--remove"), re.MULTILINE)
    moved.boulder("clean", "--remove", "config/x.py")
    assert results(moved) == ["a", "b"]


def test_a_setup_with_its_own_work_folder_keeps_what_it_reads_here(folder, tmp_path):
    folder.config("for name in 'ab': tk.register_output(name, Write(name).out)")
    folder.run()
    other = SetupFolder(tmp_path / "other")
    other.config(f"tk.register_output('x', Write('!', tk.Path({str(folder / 'output/a')!r})).out)")
    other.run()
    folder.config("")
    output = folder.boulder("clean", "--remove", "config/x.py")
    assert results(folder) == ["a"]
    (record,) = re.findall(f"the setup {other.path} needs them. If it no longer does, delete (.*).", output)
    (folder / record).unlink()
    folder.boulder("clean", "--remove", "config/x.py")
    assert results(folder) == []


def test_one_config_does_not_change_what_another_is_seen_to_need(folder):
    folder.config("TEXT = ['base']\ndef py(): tk.register_output('x', Write(TEXT[0]).out)")
    (folder / "config/a.py").write_text("from config import x\nx.TEXT[0] = 'ablation'\nx.py()")
    folder.run()
    folder.run(config="config/a.py")
    for arguments in ([], ["config/a.py", "config/x.py"]):
        assert folder.boulder("clean", *arguments) == "Every job folder is in use.\n"


@pytest.mark.parametrize("recorded", [True, False])
def test_setups_that_share_a_work_folder_keep_each_others_jobs(folder, tmp_path, recorded):
    other = SetupFolder(tmp_path / "other")
    (folder / "work").mkdir()
    (other / "work").symlink_to(folder / "work")
    both = "tk.register_output('both', Write('both').out)"
    other.config(f"{both}\ntk.register_callback(print, Write('theirs').out)")
    other.run()
    if not recorded:
        forget_records(folder)
    folder.config(f"{both}\ntk.register_output('x', Write('mine').out)")
    folder.run()

    folder.config("")
    assert f"the setup {other.path} " in folder.boulder("clean", "--remove", "config/x.py")
    assert results(folder) == ["both", "theirs"]
    other.config("")
    other.boulder("clean", "--remove", "config/x.py")
    assert results(folder) == ["both"]  # The first setup's link leads to it.
    (folder / "output/both").unlink()
    other.boulder("clean", "--remove", "config/x.py")
    assert results(folder) == []


def test_jobs_without_a_record_and_linked_ones_stay_with_the_reason(folder):
    folder.config("tk.register_callback(print, Write('unrecorded').out)")
    folder.run()
    forget_records(folder)
    folder.config("tk.register_output('x', Write('-linked', Write('behind').out).out)")
    folder.run()
    (folder / "output/x").rename(folder / "output/for the paper")
    folder.config("")
    output = folder.boulder("clean", "--remove")
    assert re.search("Keeping 2 .*links under output/ lead to them.\nKeeping 1 .*no record says", output), output
    assert len(results(folder)) == 3


def test_an_unfinished_job_keeps_its_inputs(folder):
    folder.config("tk.register_output('x', Break('bug', args=[()]).add_alias('b').out)\n")
    with (folder / "config/x.py").open("a") as config:
        config.write("Break('bug', args=[()]).add_input(Write('input').out)")
    folder.run(status=1)
    folder.config("")
    assert "Keeping 2 folder(s)" in folder.boulder("clean", "--remove")
    assert results(folder) == ["input"]


def test_the_trash_is_restored_until_it_is_emptied(folder):
    folder.config("for name in 'ab': tk.register_output(name, Write(name).add_alias(name).out)")
    folder.run()
    folder.config("tk.register_output('b', Write('b').out)")
    (folder / "config/none.py").write_text(HEADER)
    folder.boulder("clean", "--remove", "config/none.py")
    assert folder.boulder("status") == "No jobs.\n"
    folder.run()
    assert re.match(r"Restored 1 folder\(s\).\n.* stays in the trash", folder.boulder("clean", "--restore"))
    assert (folder / "output/a").read_text() == (folder / "alias/a/output/text").read_text() == "a"

    folder.boulder("clean", "--remove")
    folder.boulder("clean", "--empty-trash")
    assert not os.listdir(folder / "work/.trash")
    assert "Restored 0" in folder.boulder("clean", "--restore")
    assert results(folder) == ["b"]
    folder.boulder("clean", "--remove", "--empty-trash", "config/none.py")
    assert not (folder.job_folders() or os.listdir(folder / "work/.trash") or os.listdir(folder / "output"))


def test_a_read_only_folder_is_named_and_the_others_are_removed(tmp_path, monkeypatch):
    def rename(path, target, rename=Path.rename):
        if path.name == "A.1":
            raise OSError(errno.EACCES, "")  # Permissions don't bind root, who runs some tests.
        return rename(path, target)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Path, "rename", rename)
    folders = [Path("work/A.1"), Path("work/B.1")]
    for each in folders:
        each.mkdir(parents=True)
    with pytest.raises(DataError, match=r"work/A\.1: can't be moved to the trash: Permission denied"):
        trash.move_to_trash(folders)
    assert [each.exists() for each in folders] == [True, False]
    assert trash.restore() == ([folders[1]], [])
