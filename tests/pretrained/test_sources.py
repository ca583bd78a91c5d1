"""Finding a model's files, what its id holds, and what is refused."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants
from safetensors.numpy import load_file, save_file

from recipe import asr
from recipe.base.errors import BoulderError
from recipe.returnn.checkpoints.checkpoint import read_checkpoint
from tests.support.experiments import make


def id_of(*arguments, **options):
    return asr.get_pretrained(*arguments, **options).checkpoint.creator.job_id()


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(folder, change):
    change(weights := load_file(folder / "model.safetensors"))
    save_file(weights, folder / "model.safetensors")


def test_the_id_of_a_folder_goes_by_the_content_of_the_files_that_are_read(tiny):
    copy = shutil.copytree(tiny / "base", tiny / "copy")
    (copy / "README.md").write_text("notes")
    assert id_of(copy) == id_of(tiny / "base")
    edit_weights(copy, lambda weights: weights.update({"lm_head.bias": weights["lm_head.bias"] + 1}))
    assert id_of(copy) != id_of(tiny / "base")


@pytest.fixture
def hub(tiny, monkeypatch):
    """A Hub on loopback, which has the model lab/tiny at the commit `server.commit`."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = tiny / "base" / self.path.rpartition("/")[2]
            self.content = file.read_bytes() if file.exists() and self.path.startswith("/lab/tiny/") else b""
            self.send_response(200 if self.content else 404)
            headers = {"X-Repo-Commit": server.commit, "ETag": f'"{server.commit}{file.stem}"'}
            headers |= {} if self.content else {"X-Error-Code": "EntryNotFound"}
            for name, value in (headers | {"Content-Length": len(self.content)}).items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.content)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.commit, address = "a" * 40, f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tiny / "cache"))
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        server.shutdown()


def test_a_model_that_changed_on_the_hub_is_another_job_and_a_known_one_needs_no_network(hub, monkeypatch):
    first = asr.get_pretrained("lab/tiny").checkpoint
    make(first)
    assert "ctc.bias" in read_checkpoint(first.get_path()).params
    hub.commit = "b" * 40
    assert id_of("lab/tiny") != first.creator.job_id()
    with pytest.raises(BoulderError, match="lab/other is no folder, and no model"):
        asr.get_pretrained("lab/other")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert id_of("lab/tiny", revision="a" * 40) == first.creator.job_id()
    with pytest.raises(BoulderError, match=r"Without a network, run `hf download lab/new .* pass it in place of"):
        asr.get_pretrained("lab/new")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit_config(folder, model_type="bert"), "the architecture 'bert' is not one of"),
        (lambda folder: edit_config(folder, add_adapter=True), "add_adapter=True is not supported"),
        (lambda folder: edit_config(folder, hidden_size="8"), "config.json: .*hidden_size"),
        (lambda folder: edit_config(folder, intermediate_size=13), r"linear_ff.weight has the shape \[8, 12\]"),
        (lambda folder: edit_config(folder, num_hidden_layers=1), "encoder.layers.1.* config.json has no place for"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json: is not JSON"),
        (lambda folder: (folder / "vocab.json").unlink(), "lacks vocab.json"),
        (lambda folder: edit_weights(folder, lambda all: all.pop("lm_head.bias")), "lacks the weight lm_head.bias"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"short"), "is not a whole safetensors file"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "reads no other format"),
        (shutil.rmtree, "there is no folder"),
    ],
)
def test_a_model_that_cannot_be_run_as_it_is_is_refused_by_name(tiny, damage, message):
    damage(tiny / "base")
    with pytest.raises(BoulderError, match=message):
        asr.get_pretrained(tiny / "base").family.params()
