"""`dstrain report`: its figures, its files, and its page in a real browser."""

import json
import shutil
import statistics

import pytest
from playwright.sync_api import sync_playwright
from study_support import mlflow_runs, report_rows, stage, study_arguments, study_file
from support import (
    metrics,
    mlflow_server,
    refusal,
    summary,
    train_tiny,
    train_until_crash,
    write_pairs,
)

import dstrain
from dstrain.cli.main import main
from dstrain.studies.report.plots import frontier

ODD_NAME = '=1+1 <img src=x onerror="document.title=1"> $\\x$ & 50% #_{a}|模型'
ODD_SENTENCE = "<script>document.title=1</script>"


@pytest.fixture(scope="module")
def runs(data, text, trained, tmp_path_factory):
    """A weak run, the same under an odd name, a good one and a broken one."""
    folder, odd = tmp_path_factory.mktemp("runs"), tmp_path_factory.mktemp("odd")
    pairs = list(dstrain.show(data, "test"))
    test = write_pairs(odd / "test", [(ODD_SENTENCE, ODD_SENTENCE), *pairs])
    splits = {"train": text / "train", "dev": text / "dev", "test": test}
    dstrain.prepare(out=odd / "data", src="zh", tgt="ja", vocab=data, **splits)
    train_tiny(data, folder / "0 weak", {"train.max_steps": 30, "valid.every_steps": 10})
    shutil.copytree(trained, folder / "good")
    for name in ("0 weak", "good"):
        dstrain.evaluate(folder / name, data=odd / "data", beam=1)
    shutil.copytree(folder / "0 weak", folder / ODD_NAME)
    train_until_crash(data, folder / "broken", {}, 3)
    return folder


@pytest.fixture(scope="module")
def reported(runs, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    return out, dstrain.report(sorted(runs.iterdir()), out=out)


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as driver:
        running = driver.chromium.launch(executable_path=path)
        yield running
        running.close()


def test_rows_agree_with_score_and_with_the_runs(runs, reported):
    rows = report_rows(reported[0])
    outputs = [next(runs.glob(f"{name}/evaluations/*/test.output.txt")) for name in ("0*", "good")]
    reference = outputs[0].with_name("test.reference.txt")
    _, scored = dstrain.score(outputs, ref=reference, lang="ja")
    for key in ("bleu", "bleu_low", "bleu_high", "chrf", "p_value"):
        assert float(rows["good"][key]) == pytest.approx(scored[key], rel=1e-5)
    for key in ("tokens_per_second", "peak_memory_gb", "device_hours"):
        assert float(rows["good"][key]) == pytest.approx(summary(runs / "good")[key], rel=1e-5)
    weak = runs / "0 weak"
    best_at = max(zip(metrics(weak, "dev_bleu"), [10, 20, 30], strict=True))[1]
    lines = map(json.loads, (weak / "metrics.jsonl").read_text().splitlines())
    (hours,) = (line["hours"] for line in lines if line["step"] == best_at and "dev_bleu" in line)
    assert float(rows["0 weak"]["hours_to_target"]) == pytest.approx(hours, rel=1e-5)
    assert (rows["broken"]["status"], rows["broken"]["bleu"]) == ("failed", "")
    assert reported[1]["warnings"] == ["Not finished: broken."]


def test_names_stay_text_in_every_table(reported):
    out, _ = reported
    assert report_rows(out)[f"'{ODD_NAME}"]["p_value"] == "1.0"
    latex = r"\$\textbackslash{}x\$ \& 50\% \#\_\{a\}\textbar{}"
    assert latex in (out / "report.tex").read_text("utf-8")
    assert r"\<img src=x" in (out / "report.md").read_text("utf-8")


def test_other_test_sets_and_hardware_are_warned_of(runs, data, tmp_path):
    for name in ("a", "b"):
        shutil.copytree(runs / "good", tmp_path / name)
    shutil.rmtree(tmp_path / "b" / "evaluations")
    dstrain.evaluate(tmp_path / "b", data=data, beam=1)
    record = tmp_path / "b" / "run.json"
    record.write_text(record.read_text().replace('"world_size": 1', '"world_size": 8'))
    found = dstrain.report(tmp_path)
    assert ["test sets" in found["warnings"][0], "hardware" in found["warnings"][1]] == [True] * 2
    assert found["rows"][1]["bleu"] is None and found["rows"][1]["test (2)/bleu_low"] > 0


def test_the_frontier_keeps_what_nothing_cheaper_matches():
    points = [(3, 30), (1, 10), (2, 9), (3, 20), (4, 30), (0, 99)]
    rows = [{"cost": x, "bleu": y, "status": "finished" if x else "running"} for x, y in points]
    assert [(row["cost"], row["bleu"]) for row in frontier(rows, "cost")] == [(1, 10), (3, 30)]


def test_a_folder_without_runs_is_refused(runs, tmp_path, capfd):
    assert "no run or study" in refusal(capfd, "report", runs, tmp_path)


def test_the_page_works_offline_and_runs_nothing(reported, browser, tmp_path):
    alone = shutil.copy(reported[0] / "report.html", tmp_path / "alone.html")
    page, requests, errors = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(alone.as_uri())
    assert page.title() == "Runs compared" and not errors
    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]
    assert ODD_NAME in page.locator("#results tbody th").all_text_contents()
    assert ODD_SENTENCE in page.locator("#samples td").all_text_contents()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
    settings = page.locator("#settings tbody th").all_text_contents()
    assert "model.width" in settings and "model.heads" not in settings


@pytest.mark.slow
def test_a_study_of_seeds_in_the_real_mlflow_ui(text, browser, tmp_path, monkeypatch):
    file = study_file(
        tmp_path, "in the UI", stages={"base": stage({"train.max_steps": 30})}, seeds=[1, 2]
    )
    with mlflow_server(tmp_path) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        assert main(study_arguments(file, text, tmp_path / "out")) == 0
        runs = {run.info.run_name: run for run in mlflow_runs("in the UI")}
        seeds = [runs[f"base seed={seed}"] for seed in (1, 2)]
        bleus = [run.data.metrics["test/bleu"] for run in seeds]
        row = report_rows(tmp_path / "out")["base"]
        expected = [statistics.mean(bleus), statistics.stdev(bleus)]
        assert [float(row["bleu"]), float(row["bleu_std"])] == pytest.approx(expected, rel=1e-5)

        page, experiment = browser.new_page(), seeds[0].info.experiment_id
        page.route(
            "**", lambda x: x.continue_() if x.request.url.startswith(address) else x.abort()
        )
        page.set_default_timeout(60_000)
        ids = json.dumps([run.info.run_id for run in seeds])
        page.goto(f'{address}/#/compare-runs?runs={ids}&experiments=["{experiment}"]')
        page.get_by_text("base seed=2", exact=True).first.wait_for()
        page.goto(
            f"{address}/#/experiments/{experiment}/runs/{runs['trial'].info.run_id}/artifacts"
        )
        page.get_by_text("report.html").first.wait_for()
    # The server got the report, but none of the corpus's sentences.
    sentence = (text / "test.ja").read_text("utf-8").splitlines()[0]
    stored = [path for path in (tmp_path / "mlartifacts").rglob("*") if path.is_file()]
    assert stored and not any(sentence.encode() in path.read_bytes() for path in stored)
    assert not any(path.name.endswith("output.txt") for path in stored)
    assert sentence in (tmp_path / "out" / "report.html").read_text("utf-8")
