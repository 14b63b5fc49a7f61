"""Studies with several corpora, models from outside, distillation and averaging."""

import json
import shutil

import pytest
from study_support import report_rows, stage, study_arguments, study_file
from support import read_pairs, refusal, site_file, summary

import dstrain
from dstrain.cli.main import main
from dstrain.studies.corpus import Corpus
from dstrain.studies.folder import Record, StudyFolder
from dstrain.studies.graph import Graph
from dstrain.studies.local import slots_for

ORIGIN = {"name": "=some/<b>model", "revision": "0a1b2c", "licence": "cc-by-nc-4.0"}
TUNED = {"recipe": "finetune", "init": "owner/encoder"}


def graph_of(tmp_path, text, overrides=None, **content):
    mono = {language: text / f"mono.{language}" for language in ("zh", "ja")}
    corpus = Corpus("zh", "ja", text / "train", text / "dev", mono=mono)
    file, folder = study_file(tmp_path, **content), StudyFolder(tmp_path / "out")
    return Graph(file, corpus, folder, overrides or {}, {})


def jobs_of(graph, kind):
    return [job for job in graph.record.jobs.values() if job.kind == kind]


def flag(job, name):
    return [word.partition("=")[2] for word in job.arguments if word.startswith(f"--{name}=")]


@pytest.fixture(scope="module")
def finished(text, trained, tmp_path_factory):
    """An existing run back-translates for a student of two directions, which is averaged."""
    folder = tmp_path_factory.mktemp("stages")
    config = shutil.copytree(trained, folder / "old run") / "model" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"origins": [ORIGIN]}))
    own = {split: str(text / split) for split in ("train", "dev")} | {"vocab_size": 600}
    data = {
        "into zh": {"src": "ja", "tgt": "zh", "mono_sample": 50, "vocab_size": 600},
        "into en": {"src": "ja", "tgt": "en", "test": {"news": str(text / "test")}} | own,
    }
    stages = {
        "old": {"model": "old run"},
        "bt": {"distil": "old", "split": "mono.zh", "search": {"beam": 1}},
        "student": stage({"valid.every_steps": 3}, data=["into zh", "bt", "into en"]),
        "mean": {"average": "student", "last": 2},
    }
    file = study_file(folder, data=data, stages=stages, systems={"old": None, "mean": None})
    assert main(study_arguments(file, text, folder / "out", "--jobs=2")) == 0
    return file, folder / "out"


@pytest.mark.slow
def test_each_direction_has_its_columns_and_a_student_bears_its_teacher(finished, trained, text):
    _, out = finished
    old, mean = report_rows(out).values()
    assert float(old["test zh-ja/bleu"]) > 20 and not old["test ja-zh/bleu"]
    assert mean["test ja-zh/bleu"] and mean["news ja-en/bleu"] and not mean["test zh-ja/bleu"]
    (student,) = out.glob("runs/student-*")
    hours = [float(mean[f"{part}_hours"]) for part in ("pretraining", "translation")]
    assert hours == pytest.approx([summary(x)["hours"] for x in (trained, student)], abs=1 / 3600)
    (made,) = out.glob("data/bt-*")
    assert all(source.startswith("<bt>") for source, _ in dstrain.show(made))
    (output,) = out.glob("models/mean-*/evaluations/*/test.news.reference.txt")
    assert output.read_text().splitlines() == [x for (x,) in read_pairs(text / "test", ["en"])]
    assert not (out.parent / "old run" / "evaluations").exists()


@pytest.mark.slow
def test_a_public_origin_is_reported_as_text(finished):
    _, out = finished
    for row in report_rows(out).values():
        found = row["origin"], row["origin_revision"], row["origin_licence"]
        assert found == ("'=some/<b>model", "0a1b2c", "cc-by-nc-4.0")
    page = (out / "report.html").read_text("utf-8")
    assert "some/&lt;b&gt;model" in page and "cc-by-nc-4.0" in page and "<b>model" not in page


@pytest.mark.slow
def test_nothing_is_left_to_run_and_runs_report_each_directions_dev_bleu(finished, text, capfd):
    file, out = finished
    capfd.readouterr()
    assert main(study_arguments(file, text, out, "--dry-run")) == 0
    assert "to run" not in capfd.readouterr().out
    assert json.loads((out / Record.file_name).read_text())["format"] == 2
    (student,) = out.glob("runs/student-*")
    (row,) = dstrain.report(student, out=out.parent / "alone")["rows"]
    assert row["dev_bleu"] == pytest.approx((row["dev_bleu_ja-zh"] + row["dev_bleu_ja-en"]) / 2)


def test_a_hub_parent_gives_the_vocabulary_and_no_job_needs_the_hub(tmp_path, text):
    graph = graph_of(tmp_path, text, stages={"a": stage(), "b": TUNED})
    (imported,), (own, reused) = jobs_of(graph, "import"), jobs_of(graph, "prepare")
    assert flag(own, "vocab-size") and not flag(reused, "vocab-size")
    place = [str(tmp_path / "out" / imported.folder)]
    assert flag(reused, "vocab") == flag(jobs_of(graph, "train")[1], "init") == place
    corpus = {"src": "zh", "tgt": "ja", "train": text / "train", "dev": text / "dev"}
    options = {"out": tmp_path / "out", "slurm": site_file(tmp_path), "dry_run": True}
    scripts = dstrain.study(tmp_path / "trial.yaml", **options, **corpus)["scripts"]
    assert len(scripts) == 6 and not any("dstrain import" in script for script in scripts)


@pytest.mark.slow
def test_a_model_that_cannot_be_imported_stops_the_study_before_any_job(tmp_path, text, capfd):
    (tmp_path / "gpt").mkdir()
    (tmp_path / "gpt" / "config.json").write_text('{"model_type": "gpt2"}')
    file = study_file(tmp_path, stages={"a": TUNED | {"init": "gpt"}})
    assert "gpt2" in refusal(capfd, *study_arguments(file, text, tmp_path / "out"))
    assert not [*tmp_path.glob("out/models/*"), *tmp_path.glob("out/logs/*")]


@pytest.mark.parametrize(("jobs", "shares"), [(None, 4), (1, 1), (2, 2), (9, 4)])
def test_jobs_bounds_the_stages_that_share_the_cores(tmp_path, text, monkeypatch, jobs, shares):
    monkeypatch.setattr("dstrain.cluster.slots.usable_cores", lambda: 8)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    record = graph_of(tmp_path, text, stages={"a": stage()}, seeds=[1, 2, 3, 4]).record
    assert slots_for(record, jobs).per_host == shares


def test_a_public_model_that_is_scored_keeps_all_its_pieces(tmp_path, text):
    stages = {"public": {"model": "owner/name"}, "tuned": TUNED | {"init": "public"}}
    (trimmed,) = graph_of(tmp_path, text, stages=stages).imports.values()
    (whole,) = graph_of(
        tmp_path, text, stages=stages, systems=dict.fromkeys(stages)
    ).imports.values()
    assert trimmed.texts and not whole.texts and trimmed.identity != whole.identity


def test_a_child_reads_another_corpus_in_its_parents_pieces_and_is_scored_on_both(tmp_path, text):
    data = {"old": None, "new": {"train": str(text / "test"), "dev": str(text / "test")}}
    stages = {"base": stage(), "tuned": {"recipe": "finetune", "init": "base", "data": "new"}}
    graph = graph_of(
        tmp_path, text, data=data, stages=stages, systems={"tuned": {"data": ["new", "old"]}}
    )
    old, new = jobs_of(graph, "prepare")
    assert new.after == [old.id] and flag(new, "train") == [str(text / "test")]
    assert [job.after[1:] for job in jobs_of(graph, "evaluate")] == [[], [old.id]]
    base, tuned = (graph.shaped_recipe(job.id).model for job in jobs_of(graph, "train"))
    assert tuned == base


def test_the_command_changes_an_entry_and_its_reverse_swaps_a_tables_columns(
    tmp_path, text, monkeypatch
):
    (tmp_path / "here").mkdir()
    (table := tmp_path / "here" / "pairs.tsv").touch()
    monkeypatch.chdir(table.parent)
    content = {"data": {"x": None, "y": {"reverse": "x"}}, "stages": {"a": stage(data="y")}}
    keys = {"data.x.train": "pairs.tsv", "data.x.dev": "pairs.tsv"}
    with pytest.raises(dstrain.UserError, match="data y: it reads a table"):
        graph_of(tmp_path, text, keys, **content)
    (job,) = jobs_of(
        graph_of(tmp_path, text, keys | {"data.x.columns": "2,3"}, **content), "prepare"
    )
    found = [flag(job, name)[0] for name in ("src", "train", "columns")]
    assert found == ["ja", str(table), "3,2"]


@pytest.mark.parametrize(
    ("stages", "more", "message"),
    [
        ({"a": stage(model="owner/name")}, [], "give it one of recipe, model"),
        ({"a": stage(best=2)}, [], "takes no best"),
        ({"a": {"recipe": "finetune"}}, [], "Give it init"),
        ({"a": stage(init="../absent/run")}, [], "is no folder"),
        ({"a": stage(), "b": {"average": "a"}}, [], "with best or last"),
        ({"a": stage(), "b": {"average": "a", "best": 9}}, [], "average.keep to 9"),
        ({"a": stage(), "b": {"distil": "a"}}, [], "makes a corpus"),
        ({"a": stage(data="b"), "b": {"distil": "a"}}, [], "form a cycle"),
        ({"a": stage(), "b": {"distil": "a", "split": "mono.ja"}, "c": stage(data="b")}, [],
         "does not translate ja-zh"),
        ({"a": stage(), "b": {"distil": "a", "split": "mono.en"}, "c": stage(data="b")}, [],
         "--mono en"),
        ({"a": stage()}, ["data.txt.train=x"], "Did you mean text?"),
        ({"a": stage()}, ["data.text.vocab=x"], "remove vocab_size"),
        ({"a": stage()}, ["--jobs=0"], "1 or more"),
    ],
)  # fmt: skip
def test_a_mistake_is_refused_before_anything_runs(text, tmp_path, capfd, stages, more, message):
    arguments = study_arguments(study_file(tmp_path, stages=stages), text, tmp_path / "out", *more)
    assert message in refusal(capfd, *arguments) and not (tmp_path / "out").exists()
