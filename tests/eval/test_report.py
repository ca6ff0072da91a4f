import json
import re

import pytest


def timing(group, name, seconds, **about):
    stats = {"median": seconds, "q1": seconds * 0.99, "q3": seconds * 1.01, "mean": seconds, "min": 0.1 * seconds}
    return {
        "group": group,
        "name": name,
        "stats": stats | {"stddev": seconds / 10, "rounds": 100},
        "extra_info": {"implementation": name, **about},
    }


def write(path, r2t=0.05):
    cold = {"seconds_range": [3000, 5000], "extrapolated": True, "iterations": 5, "published_iterations": 1999}
    benchmarks = [
        timing("infill 20 tokens", "r2t", r2t, bytes=2.5e9),
        timing("infill 20 tokens", "transformers", 1.0, versus="r2t"),
        timing("infill a story", "r2t", r2t, statistic="mean", precision="int8"),
        timing("infill a story", "delorean", 4.0, precision="float32"),
        timing("infill a story", "cold", 10.0, **cold),
        timing("translate base size", "autoregressive", 0.04, weights="random"),
        timing("translate base size", "neighbor-edit", 0.01, weights="random"),
        timing("translate trained", "neighbor-edit paper", 0.003, rounds=1.5, bleu=40),
        timing("translate trained", "levenshtein", 0.003, rounds=2.0, bleu=20),
        timing("translate trained", "<script>$^$</script>", 0.003, bleu=1),
        timing("infill 20 tokens", "left-only", 0.05, to_left_only=[1.02, 1.01, 1.03]),
        timing("read memory", "maximum", 0.01, bytes=1e9),
    ]
    benchmarks[4]["extra_info"]["seconds"] = 4000
    path.write_text(json.dumps({"machine_info": {"cpu": {"brand_raw": "<b>CPU</b>"}}, "benchmarks": benchmarks}))
    return path


def test_each_claim_holds_fails_or_is_not_measured(cli, tmp_path):
    status, output, _ = cli("report", write(tmp_path / "out.json"), "--json")
    rows = [json.loads(line) for line in output.splitlines()]
    tuned = [(row["ours"].split(" (")[0], row["verdict"]) for row in rows if row.get("setting") == "tuned"]
    assert status == 0 and tuned == [
        ("1.02×", "holds"), ("80×", "fails"), ("80,000×", "holds"), ("4×", "holds"), ("", "not measured"),
        ("25% fewer, in 1×", "holds"), ("", "not measured"),
    ]  # fmt: skip
    assert {row["verdict"] for row in rows if row.get("setting") == "like for like"} == {"not measured"}
    assert rows[5]["ours"] == "80,000× (58,824 to 102,041)" and "extrapolated from 5 of 1999" in rows[5]["method"]
    assert rows[7]["method"] == "random weights" and rows[-1]["ratio"].startswith("20×")


def test_the_page_is_self_contained_and_text_stays_text(cli, tmp_path):
    assert "| fails " in cli("report", write(tmp_path / "out.json"))[1]
    page = (tmp_path / "out.html").read_text()
    assert page.count("<svg") == 7 and ">50%<" in page and "&lt;b&gt;CPU" in page
    assert "<script" not in page and not re.search(r'(src|href)="(?!#)', page)


@pytest.mark.parametrize(("seconds", "slower"), [(0.051, 0), (0.04, 0), (0.1, 2)])
def test_two_runs_show_what_got_slower(cli, tmp_path, seconds, slower):
    output = cli("report", write(tmp_path / "old.json"), write(tmp_path / "new.json", seconds), "--json")[1]
    rows = [row for row in map(json.loads, output.splitlines()) if row["table"] == "slower"]
    assert [(row["side"], row["slowdown"][:2]) for row in rows] == [("r2t", "2×")] * slower


def test_another_file_is_refused(cli, tmp_path):
    (tmp_path / "x.json").write_text("[]")
    status, _, messages = cli("report", tmp_path / "x.json")
    assert status == 2 and "x.json: not the JSON of" in messages


def test_a_profile_names_the_stages(cli, examples, tiny_gpt2, tmp_path):
    def stages(*arguments):
        assert cli(*arguments, "--profile", tmp_path / "trace.json")[0] == 0
        return {event.get("name") for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]}

    assert {"step", "sample", "rank"} <= stages("infill", "a", "b", "--model", tiny_gpt2, "--tries", 1)
    translated = stages("translate", "The file could not be saved.", "--memory", examples / "memory.en-de.tsv")
    assert {"retrieve", "encode", "delete", "insert", "write", "review"} <= translated
