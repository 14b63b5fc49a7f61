"""A model that cannot be had or used gets one message, and leaves nothing."""

import hashlib
import json
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants
from public_models import load
from safetensors.torch import load_file, save_file
from support import refusal

import dstrain
from dstrain.model import stored
from dstrain.model.stored import StoredModel

COMMIT = "c0" * 20


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def setting(**changes):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def weights(change):
    return lambda path: save_file(change(load_file(path)), path)


def without(part):
    return weights(lambda found: {name: each for name, each in found.items() if part not in name})


def pickled(path):
    path.rename(path.with_name("pytorch_model.bin"))


def word_pieces(path):
    path.write_text(json.dumps({"model": {"type": "WordPiece", "vocab": {"[PAD]": 0}}}))


def untied(found):
    return found | {"lm_head.weight": found["model.shared.weight"] + 1}


def not_finite(found):
    return {name: each / ("fc1" not in name) for name, each in found.items()}


DAMAGE = [
    ("marian", "config.json", None, "has no config.json"),
    ("marian", "config.json", cut, "config.json of"),
    ("marian", "config.json", setting(model_type="t5"), "is a t5 model. dstrain imports"),
    ("marian", "config.json", setting(model_type=None), "not in transformers' format"),
    ("marian", "config.json", setting(activation_function="tanh"), "activation_function=tanh"),
    ("marian", "config.json", setting(decoder_ffn_dim=8), "encoder_ffn_dim and decoder_ffn_dim"),
    ("marian", "config.json", setting(d_model=64), "do not fit its config.json"),
    ("marian", "config.json", setting(decoder_layers=1), "more layers than its config.json"),
    ("marian", "model.safetensors", cut, "is damaged or cut short"),
    ("marian", "model.safetensors", pickled, "reads no pickled weights"),
    ("marian", "model.safetensors", without("1.fc2"), "lacks the weight model.encoder.layers.1"),
    ("marian", "model.safetensors", weights(untied), "an output table of its own"),
    ("marian", "model.safetensors", weights(not_finite), "not finite"),
    ("marian", "target.spm", None, "has no target.spm"),
    ("marian", "source.spm", cut, "is cut short"),
    ("marian", "vocab.json", setting(more=9999), "has 10,000 pieces, but its weights"),
    ("marian", "vocab.json", setting(more="x"), "vocab.json of"),
    ("nllb", "tokenizer.json", setting(added_tokens=3), "tokenizer.json of"),
    ("xlm_roberta", "sentencepiece.bpe.model", None, "has neither tokenizer.json nor"),
    ("xlm_roberta", "tokenizer.json", word_pieces, "has a WordPiece tokeniser"),
    ("xlm_roberta", "config.json", setting(is_decoder=True), "is_decoder=True"),
]


@pytest.fixture
def refused(tmp_path, capfd):
    def message(*arguments):
        found = refusal(capfd, "import", *arguments, "--out", tmp_path / "new" / "out")
        assert not (tmp_path / "new").exists()
        return found

    return message


@pytest.mark.parametrize(("family", "file", "damage", "message"), DAMAGE)
def test_a_faulty_folder(public, tmp_path, refused, family, file, damage, message):
    folder = shutil.copytree(public(family), tmp_path / "theirs")
    damage(folder / file) if damage else (folder / file).unlink()
    assert message in refused(folder)


def test_faulty_arguments(public, tmp_path, refused, capfd):
    folder, blank = public("marian"), tmp_path / "blank"
    blank.write_text("\n \n")
    assert "has no text" in refused(folder, "--keep-pieces-of", blank)
    assert "Cannot read" in refused(folder, "--keep-pieces-of", tmp_path / "absent")
    assert "is not a file" in refused(folder, "--keep-pieces-of", tmp_path)
    assert "has no revisions" in refused(folder, "--revision=v1")
    assert "neither a folder nor a name" in refused(tmp_path / "absent")
    assert "not empty" in refusal(capfd, "import", folder, "--out", tmp_path)


def test_a_full_disk_leaves_nothing(public, tmp_path, capfd, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(stored, "save_file", fail)
    for out in (tmp_path, tmp_path / "out"):
        assert "No space left" in refusal(capfd, "import", public("marian"), "--out", out)
        assert not list(tmp_path.iterdir())


def test_only_a_hub_name_needs_the_extra(public, tmp_path, refused, monkeypatch):
    folder = public("marian")
    for module in ("transformers", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "pip install transformers" in refused("some/model")
    out = dstrain.import_model(folder, out=tmp_path / "ours")
    assert (dstrain.export(out, to="transformers", out=tmp_path / "again") / "vocab.json").exists()


def test_weights_in_shards_and_half_precision(public, imported, tmp_path):
    folder = shutil.copytree(public("marian"), tmp_path / "theirs")
    (folder / "model.safetensors").unlink()
    load(public("marian"))[0].half().save_pretrained(folder, max_shard_size="40KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    ours = load_file(dstrain.import_model(folder, out=tmp_path / "out") / "model.safetensors")
    exact = load_file(imported("marian") / "model.safetensors")
    assert max((ours[name] - exact[name]).abs().max() for name in exact) < 2e-3


class Hub(BaseHTTPRequestHandler):
    """Serves `some/model`, from the server's `folder`, and stops within the file `cuts`."""

    def do_HEAD(self):
        name, _, rest = self.path.partition("/resolve/")
        revision, _, file = rest.partition("/")
        faults = {
            "GatedRepo": name == "/gated/model",
            "RepoNotFound": name != "/some/model",
            "RevisionNotFound": revision not in ("main", COMMIT),
            "EntryNotFound": not (self.server.folder / file).is_file(),
        }
        fault = next(filter(faults.get, faults), None)
        content = b"" if fault else (self.server.folder / file).read_bytes()
        self.send_response(404 if fault else 200)
        if fault:
            self.send_header("X-Error-Code", fault)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content[: len(content) // 2] if file == self.server.cuts else content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(public, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.cuts = public("marian"), None
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        # The client waits between its attempts.
        monkeypatch.setattr("time.sleep", lambda _: None)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_cut_download_then_a_whole_one_then_no_hub(hub, tmp_path, refused):
    hub.cuts = "model.safetensors"
    assert "Cannot download model.safetensors of some/model" in refused("some/model")
    hub.cuts = None
    (origin,) = StoredModel.load(
        dstrain.import_model("some/model", out=tmp_path / "a")
    ).config.origins
    assert (origin.name, origin.revision) == ("some/model", COMMIT)
    hub.shutdown()
    hub.server_close()
    assert "Cannot download config.json of other/model" in refused("other/model")
    assert StoredModel.load(
        dstrain.import_model("some/model", out=tmp_path / "b")
    ).config.origins == [origin]


def test_what_the_hub_does_not_give(hub, refused):
    assert "neither a folder nor a model on the Hugging Face hub" in refused("other/model")
    assert "is gated" in refused("gated/model")
    assert "has no revision v2" in refused("some/model", "--revision=v2")
