"""Each mistake ends the manager with a short message that says where it is."""

import pkgutil

import pytest

from recipe.base.errors import ConfigError
from recipe.workflow import default_device, gs
from recipe.workflow.imports import OUR_NAMES, refuse_collisions
from tests.support.setup_folder import ROOT

OUTPUT = "tk.register_output('x', Write('a').out)"


def test_a_users_error_names_the_configs_line(folder):
    folder.config("""
        def py():
            Write("a", input_path("absent.txt"))
    """)
    assert folder.run(status=1).splitlines() == [
        f"Error: cannot read the input {folder.path}/absent.txt: No such file or directory",
        '  config/x.py, line 5: Write("a", input_path("absent.txt"))',
    ]


@pytest.mark.parametrize(
    ("package", "status", "text"), [("", 1, "name a config"), ("def main(): from . import x", 0, "output/x")]
)
def test_without_a_config_only_a_main_function_runs(folder, package, status, text):
    folder.config(OUTPUT)
    (folder / "config/__init__.py").write_text(package)
    assert text in folder.run(config="-r", status=status)


def test_a_crash_shows_a_traceback_from_the_config_on(folder):
    folder.config("Write('a', minni=True)")
    output = folder.run(status=1)
    assert 'x.py", line 4' in output.splitlines()[2]
    assert "Did you mean 'mini'?" in output


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        (OUTPUT, {"config": "config/xx.py"}, "there is no config config/xx.py. Did you mean 'config/x.py'?"),
        (OUTPUT, {"config": "config.x.main"}, "there is no function main"),
        (OUTPUT, {"SIS_ENGINE": "sge"}, "cannot submit to sge. Put the real Sisyphus on"),
        (OUTPUT, {"SIS_ENGINE": "sge"}, "cannot submit to sge"),
        (OUTPUT, {"SIS_ENGINE": "pbs"}, "SIS_ENGINE is 'pbs'"),
        (OUTPUT, {"SIS_MANAGER": "other"}, "SIS_MANAGER is 'other'"),
        (OUTPUT, {"SIS_LOCAL_CPUS": "many"}, "LOCAL_CPUS must be a positive number"),
        ("def main(): pass", {}, "the config asks for nothing"),
        ("def py(:", {}, "SyntaxError"),
        ("async def py(): pass", {}, "an async config needs the real Sisyphus"),
        ("Write(lambda: 1)", {}, "cannot hash <lambda>"),
        ("tk.register_output('../x', Write('a').out)", {}, "is no name below output/"),
        (f"{OUTPUT}; tk.register_output('x', Write('b').out)", {}, "registered twice"),
        (f"{OUTPUT}; tk.register_output('x/y', Write('b').out)", {}, "output/x is a link itself"),
        (f"{OUTPUT}; Write('a').hold()", {}, "is on hold"),
        (f"{OUTPUT}; Write('a').set_rqmt('rum', dict(cpu=2))", {}, "Did you mean 'run'?"),
        ("tk.register_output('x', Train(gpu=1).out)", {}, "asks for 1 GPU(s), but this machine has 0"),
        ("tk.register_output('x', Break('bug', continuable=True).out)", {}, "continuable needs the real Sisyphus"),
    ],
)
def test_refusals(folder, config, options, message):
    folder.config(config)
    output = folder.run(status=1, **options)
    assert message in output
    assert "Traceback" not in output
    assert len(output.splitlines()) <= 6
    assert not folder.calls()


def test_a_users_file_is_never_replaced_by_a_link(folder):
    folder.config(OUTPUT)
    (folder / "output").mkdir()
    (folder / "output/x").write_text("mine")
    assert "output/x is in the way" in folder.run(status=1)
    assert (folder / "output/x").read_text() == "mine"


def test_a_file_named_log_does_not_end_the_manager(folder):
    folder.config(OUTPUT)
    (folder / "log").write_text("mine")
    folder.run()
    assert [(folder / name).read_text() for name in ("output/x", "log")] == ["a", "mine"]


def test_an_output_that_its_job_never_wrote_is_an_error(folder):
    folder.config("tk.register_output('x', Write('a').out.copy_append('.gz'))")
    assert "text.gz was not made by its job" in folder.run(status=1)


@pytest.mark.parametrize("config", ["./config/x.py", "{}/config/x.py", "config.x.py", "config/x.py()"])
def test_ways_to_name_a_config(folder, config):
    folder.config(f"def py(): {OUTPUT}")
    folder.run(config=config.format(folder.path))
    assert folder.calls() == ["a"]


def test_an_installed_config_package_neither_hides_nor_passes_for_the_setups(folder, tmp_path):
    (tmp_path / "installed/config").mkdir(parents=True)
    for name in ("__init__.py", "x.py"):
        (tmp_path / "installed/config" / name).touch()
    folder.config(OUTPUT)
    installed = {"PYTHONPATH": str(tmp_path / "installed")}
    folder.run(**installed)
    assert folder.calls() == ["a"]
    output = folder.run(config=str(tmp_path / "installed/config/x.py"), status=1, **installed)
    assert f"since that is {folder.path}/config/x.py" in output


@pytest.mark.parametrize("file", ["__init__.py", "models/my.py", "speech/__init__.py", "scoring/a/b.py", "asr.py"])
def test_a_package_with_one_of_boulders_names_is_refused(tmp_path, file):
    (tmp_path / "recipe/tasks/__pycache__").mkdir(parents=True)  # what a move leaves behind
    refuse_collisions(tmp_path / "recipe")
    (tmp_path / "recipe" / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "recipe" / file).touch()
    with pytest.raises(ConfigError, match=f"recipe/{file.split('/')[0]} (collides with Boulder's|keeps this recipe/)"):
        refuse_collisions(tmp_path / "recipe")


@pytest.mark.slow
def test_a_colliding_package_keeps_its_job_ids_where_the_error_says_to_move_it(folder, either):
    (folder / "recipe/mine").rename(folder / "recipe/base")
    (folder / "recipe/base/__init__.py").touch()
    (folder / "config/x.py").write_text(f"from sisyphus import tk\nfrom base.jobs import Write\n{OUTPUT}")
    assert folder.run(status=1, **either).startswith("Error: recipe/base collides with Boulder's own recipe.base. Move")
    (folder / "recipe/base").rename(folder / "base")
    folder.run(**either)
    assert (folder / "output/x").resolve().is_relative_to(folder / "work/base/jobs")


def test_variables_override_the_setting_of_the_device(monkeypatch):
    for name in ("ASR_DEVICE", "SIS_DEVICE"):
        monkeypatch.setenv(name, "")
    monkeypatch.delattr(gs, "DEVICE")  # as under the real Sisyphus with an older settings.py
    assert default_device() is None
    monkeypatch.setattr(gs, "DEVICE", "gpu", raising=False)
    assert default_device() == "gpu"
    monkeypatch.setenv("ASR_DEVICE", "cpu")
    assert default_device() == "cpu"
    monkeypatch.setenv("SIS_DEVICE", "cuda")
    with pytest.raises(ConfigError, match="SIS_DEVICE is 'cuda', but must be 'cpu' or 'gpu'"):
        default_device()


def test_the_taken_names_are_those_in_the_package():
    assert set(OUR_NAMES) == {module.name for module in pkgutil.iter_modules([str(ROOT / "recipe")])}
