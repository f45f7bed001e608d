"""`Result.to_dataframe()`, and trials.csv, which is the same table."""

import io

import pandas
import pytest

import tuner
from tests.support.released import RELEASED
from tests.support.results import curve, result_of, searched
from tests.support.studies import definition, fails
from tuner.results.table import trials_csv

SPACE = {"flags": {"max-num-seqs": [8, 512], "compilation-config": [{"level": 3}]}}


@pytest.fixture(scope="module")
def result():
    measured = curve((1, 100, 50), (8, 400, 90))
    gauged = measured.points[1].model_copy(update={"most_running": 8, "cache_usage": 0.25})
    trials = [
        ({}, measured.model_copy(update={"points": [measured.points[0], gauged]})),
        ({"max-num-seqs": 512}, fails("out_of_memory", "=1+1 is not enough")),
        ({"max-num-seqs": 8, "compilation-config": {"level": 3}}, curve((8, 500, 80))),
    ]
    return result_of(definition(search=SPACE, version="0.32.0"), trials)


def test_it_has_a_row_for_each_operating_point_and_each_failed_launch(result):
    table = result.to_dataframe()
    assert table["trial"].tolist() == [0, 0, 1, 2]
    assert table["state"].tolist() == ["complete", "complete", "pruned", "complete"]
    assert table["throughput"].dropna().tolist() == [100, 400, 500]
    assert table.loc[table["on_front"].fillna(False), "trial"].tolist() == [0, 2]
    assert table.loc[2, "failure_kind"] == "out_of_memory"


def test_each_row_says_what_was_measured_and_what_the_gauges_showed(result):
    row = result.to_dataframe().iloc[1]
    assert row[["model", "device", "engine", "engine_version"]].tolist() == [
        "acme/chat",
        "NVIDIA H100",
        "vllm",
        "0.32.0",
    ]
    assert row["most_running"] == 8
    assert row["cache_usage"] == 0.25


def test_a_setting_keeps_its_type_where_other_configs_leave_it_out(result):
    table = result.to_dataframe()
    assert pandas.api.types.is_integer_dtype(table["flags.max-num-seqs"])
    assert table["flags.max-num-seqs"].dropna().tolist() == [512, 8]
    assert table["flags.compilation-config"].dropna().tolist() == ['{"level": 3}']
    assert pandas.api.types.is_float_dtype(table["throughput"])


def test_only_the_file_guards_text_from_a_spreadsheet(result):
    saved = pandas.read_csv(io.StringIO(trials_csv(result)))
    assert list(saved.columns) == list(result.to_dataframe().columns)
    assert saved.loc[2, "failure_cause"] == "'=1+1 is not enough"
    assert result.to_dataframe().loc[2, "failure_cause"] == "=1+1 is not enough"


def test_tables_of_several_studies_join():
    tables = [searched(3).to_dataframe(), tuner.load_result(RELEASED / "llama.cpp").to_dataframe()]
    assert set(pandas.concat(tables)["engine"]) == {"vllm", "llama.cpp"}


def test_a_study_that_never_started_has_an_empty_table():
    table = tuner.Result(verdict="nothing_works", name="chat", model="acme/chat").to_dataframe()
    assert table.empty
    assert "throughput" in table.columns
