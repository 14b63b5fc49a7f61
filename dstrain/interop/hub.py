"""The files of a public model, in a folder or on the Hugging Face hub."""

import json
import re
from collections.abc import Mapping
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from dstrain.base.errors import UserError, first_line
from dstrain.base.messages import printable
from dstrain.runs.records import Origin

CONFIG, WEIGHTS, CARD = "config.json", "model.safetensors", "README.md"
_SHARD_INDEX = f"{WEIGHTS}.index.json"


def require_extra(module: str, purpose: str) -> None:
    if not find_spec(module):
        raise UserError(f"{purpose} needs transformers. Run: pip install transformers")


class Repository:
    """Only the files that are asked for are downloaded, all from one commit."""

    def __init__(self, model: str | Path, revision: str | None = None) -> None:
        self.name, self._revision = str(model), revision
        self._folder = Path(model) if Path(model).is_dir() else None
        if self._folder and revision:
            raise UserError(f"{model} is a folder, which has no revisions. Remove --revision.")
        if not self._folder:
            if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", self.name) or Path(model).exists():
                raise UserError(f"{model} is neither a folder nor a name on the Hugging Face hub.")
            require_extra("huggingface_hub", "Downloading a model")
            # The cache files everything under its commit.
            self._revision = self.path(CONFIG).parent.name

    def find(self, file: str) -> Path | None:
        if self._folder:
            return self._folder / file if (self._folder / file).is_file() else None
        return _download(self.name, self._revision, file)

    def path(self, file: str) -> Path:
        if path := self.find(file):
            return path
        raise UserError(f"{self.name} has no {file}. Give a whole model in transformers' format.")

    def damaged(self, file: str) -> UserError:
        remedy = "Copy it again"
        if not self._folder:
            remedy = f"Delete {self.path(file).resolve()} and try again"
        return UserError(f"{file} of {self.name} is damaged or cut short. {remedy}.")

    def json(self, file: str, is_optional: bool = False) -> dict[str, Any]:
        if is_optional and not self.find(file):
            return {}
        try:
            content = json.loads(self.path(file).read_bytes())
        except ValueError as error:
            raise self.damaged(file) from error
        if not isinstance(content, dict):
            raise self.damaged(file)
        return content

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.json(CONFIG)

    @cached_property
    def card(self) -> Mapping[str, Any]:
        """The model card's metadata, all as strings: Norwegian's `no` is not a boolean."""
        text = path.read_text("utf-8-sig", "replace") if (path := self.find(CARD)) else ""
        header = re.match(r"\s*---\n(.*?)\n---", text, re.DOTALL)
        try:
            metadata = header and yaml.load(header[1], yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise self.damaged(CARD) from error
        return metadata if isinstance(metadata, dict) else {}

    def listed(self, key: str) -> list[str]:
        """A card gives one value, or a list of them."""
        values = self.card.get(key, [])
        return [printable(str(each)) for each in (values if isinstance(values, list) else [values])]

    @property
    def origin(self) -> Origin:
        licence = ", ".join(self.listed("license_name") or self.listed("license"))
        name = self._folder.resolve().name if self._folder else self.name
        return Origin(name=name, revision=self._revision, licence=licence or None)

    def tensors(self) -> dict[str, Tensor]:
        files = [WEIGHTS]
        if not self.find(WEIGHTS):
            shards = self.json(_SHARD_INDEX, is_optional=True).get("weight_map")
            if not isinstance(shards, dict):
                raise UserError(
                    f"{self.name} has no {WEIGHTS}, and dstrain reads no pickled weights. Give "
                    "--revision one that has it, such as refs/pr/N of the hub's conversion, or a "
                    "folder that transformers' save_pretrained has written."
                )
            files = sorted({Path(str(file)).name for file in shards.values()})
        tensors: dict[str, Tensor] = {}
        for file in files:
            try:
                tensors |= load_file(self.path(file))
            except SafetensorError as error:
                raise self.damaged(file) from error
        return tensors


def _download(name: str, revision: str | None, file: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        # The client would ask the hub again about a file that it knows a commit to lack.
        is_pinned = re.fullmatch("[0-9a-f]{40}", revision or "")
        if is_pinned and (known := try_to_load_from_cache(name, file, revision=revision)):
            return Path(known) if isinstance(known, str) else None
        return Path(hf_hub_download(name, file, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.RevisionNotFoundError as error:
        raise UserError(f"{name} has no revision {revision}. Check --revision.") from error
    except errors.GatedRepoError as error:
        raise UserError(
            f"{name} is gated. Accept its terms on the hub, and set HF_TOKEN."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UserError(
            f"{name} is neither a folder nor a model on the Hugging Face hub. Check the name, "
            "and set HF_TOKEN if the model is private."
        ) from error
    # Which HTTP library raises, and so what, depends on the client's version.
    except Exception as error:
        reason = first_line(error.__cause__ if isinstance(error.__cause__, Exception) else error)
        raise UserError(
            f"Cannot download {file} of {name} ({reason[:200]}). Check the name, the connection "
            "and the free space, then try again; or give a folder."
        ) from error
