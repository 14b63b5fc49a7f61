"""Running eole on dstrain's own pieces, on a GPU if there is one, in its faster precision.

eole goes in a virtual environment of its own: pip install eole aiohttp
"""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from benchmarks.common import PEER_ENVIRONMENT
from dstrain.data.prepared import PreparedCorpus
from dstrain.runtime.devices import choose_device, has_native_bf16

PRECISION = "bf16" if has_native_bf16(choose_device()) else "fp32"
# On a GPU, workers must feed it, or its loader would set the pace.
_ON_DEVICE = {
    "cpu": {"gpu_ranks": [], "num_workers": 0},
    "cuda": {"gpu_ranks": [0], "num_workers": 4},
}
BASE = {
    "layers": 6, "hidden_size": 512, "heads": 8, "transformer_ff": 2048,
    "embeddings": {"word_vec_size": 512, "position_encoding_type": "SinusoidalInterleaved"},
}  # fmt: skip


def write_ids(path: Path, sentences: list[list[int]]) -> None:
    path.write_text("".join(" ".join(map(str, ids)) + "\n" for ids in sentences))


def rates_in(log: str) -> list[float]:
    """Real source and target tokens/s between one report and the next."""
    return [int(source) + int(target) for source, target in re.findall(r"(\d+)/ *(\d+) tok/s", log)]


class Eole:
    def __init__(self, command: str, data: Path, folder: Path) -> None:
        """Piece ids serve as words, so that both sides train on exactly the same tokens."""
        self.command, self.folder, corpus = command, folder, PreparedCorpus(data)
        self.pieces = len(corpus.vocabulary(corpus.manifest.languages[0]))
        folder.mkdir(parents=True, exist_ok=True)
        counts = Counter(dict.fromkeys(range(4, self.pieces), 1))
        for name, side in zip(("src", "tgt"), corpus.read_split("train"), strict=True):
            write_ids(folder / f"train.{name}", side.to_lists())
            counts.update(side.tokens.tolist())
        (folder / "vocab.tsv").write_text(
            "".join(f"{piece}\t{count}\n" for piece, count in counts.most_common())
        )

    def train(
        self, model: dict, training: dict, report_every: int, seconds: float | None = None
    ) -> str:
        """Returns the log, which is cut short after `seconds`."""
        training = {
            "model_path": "model", "world_size": 1, **_ON_DEVICE[choose_device().type],
            "compute_dtype": PRECISION, "use_amp": PRECISION == "bf16",
            "self_attn_backend": "pytorch", "log_attention_entropy": False,
            # One bucket for the whole corpus gives eole its least padding.
            "bucket_size": 262144, "batch_type": "tokens", "normalization": "tokens",
            "optim": "adam", "adam_beta2": 0.98, "decay_method": "noam", "label_smoothing": 0.1,
            "attention_dropout": [0.0], "param_init_method": "xavier_uniform",
        } | training  # fmt: skip
        tied = {"share_embeddings": True, "share_decoder_embeddings": True}
        config = {
            "seed": 1, "report_every": report_every, "share_vocab": True, "src_vocab": "vocab.tsv",
            "src_vocab_size": self.pieces, "training": training,
            "model": {"architecture": "transformer"} | tied | model,
            "data": {"corpus_1": {"path_src": "train.src", "path_tgt": "train.tgt"}},
        }  # fmt: skip
        (self.folder / "train.yaml").write_text(yaml.safe_dump(config))
        return self._run("train", "-config", "train.yaml", seconds=seconds)

    def translate(self, sources: list[list[int]], **search: object) -> tuple[list[list[int]], str]:
        """Returns the translations and the log."""
        write_ids(self.folder / "input", sources)
        config = {
            "model_path": "model", "src": "input", "output": "output", "beam_size": 5,
            "compute_dtype": PRECISION, "self_attn_backend": "pytorch", "report_time": True,
            "batch_type": "sents", "batch_size": 32, "ban_unk_token": True,
        } | search  # fmt: skip
        (self.folder / "predict.yaml").write_text(yaml.safe_dump(config))
        log = self._run("predict", "-config", "predict.yaml")
        lines = (self.folder / "output").read_text().splitlines()
        return [[int(word) for word in line.split() if word.isdigit()] for line in lines], log

    def _run(self, *words: str, seconds: float | None = None) -> str:
        path = self.folder / f"{words[0]}.log"
        place = {"cwd": self.folder, "env": PEER_ENVIRONMENT}
        with path.open("w") as log:
            process = psutil.Popen([self.command, *words], stdout=log, stderr=log, **place)
        try:
            if process.wait(seconds):
                raise RuntimeError(f"eole failed: see {path}")
        except psutil.TimeoutExpired:
            for each in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        return path.read_text()
