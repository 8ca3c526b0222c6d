"""The `product` setting, from the first run to later runs, scoring and MLflow's artifacts."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from emcore import InputError
from flows import pipeline
from tasks.commands.explain_customer import explain_customer
from tasks.dataset.column_resolution import resolve_columns
from tasks.ingestion import read_input
from tasks.outcome import HeldBack
from tasks.settings import Settings
from tasks.storage.run_store import RunStore
from tasks.storage.topic_model import TopicModel
from tasks.topics.features import fit_topic_features
from tasks.topics.segment_names import generate_product_phrases
from tasks.tracking.upload import gather_artifacts
from tests.pipeline_helpers import Job
from tests.topic_helpers import make_product_orders

SETTINGS = {"date": "day", "amount": "paid", "product": "item", "k": 3, "n_init": 10}
RARE_PRODUCT = "Engraved for Ada Byron"
ORDERS = make_product_orders()
ORDERS.loc[ORDERS.id.isin([0, 3, 6, 9]) & (ORDERS.item < "P05"), "item"] = RARE_PRODUCT


@pytest.fixture(scope="module")
def first_job(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("topics"))
    job.run(ORDERS, **SETTINGS)
    return job


@pytest.fixture
def job(first_job, tmp_path):
    shutil.copytree(first_job.out, tmp_path / "out", symlinks=True)
    return Job(tmp_path)


def get_groups_by_topic(job):
    top_products = job.read_table("topics").query("rank == 1")
    return dict(zip(top_products.topic, top_products["product"].str[1], strict=True))


def score_orders(job, orders, **settings):
    path = job.out.parent / "scores.parquet"
    result = pipeline.score(job.build_settings(orders, to=path, **settings))
    return pd.read_parquet(path).set_index("id").segment, result.warnings


def test_segments_recover_groups_that_differ_only_in_products(first_job):
    segments = first_job.read_segments()
    assert adjusted_rand_score(segments.index % 3, segments) > 0.95
    names = first_job.read_table("assignments").set_index("id").segment_name
    assert all(f", P{group}" in names[group] for group in range(3))
    assert first_job.read_table("features")[["topic_1", "topic_2", "topic_3"]].sum(axis=1).round(9).eq(1).all()


def test_cards_show_typical_products_with_their_lift(first_job):
    lines = ORDERS[ORDERS.item != RARE_PRODUCT]
    line_segments = lines.id.map(first_job.read_segments())
    report = (first_job.out / "latest/report.html").read_text(encoding="utf-8")
    top_products = first_job.read_table("segment_products").query("rank == 1")
    assert len(top_products) == 3
    for row in top_products.itertuples():
        is_product = lines.item == row.product
        assert row.lift == pytest.approx(is_product[line_segments == row.segment].mean() / is_product.mean())
        assert row.customers == lines.id[is_product & (line_segments == row.segment)].nunique()
        assert f"{row.product}</span><b>{row.lift:.1f}&times;" in report


def test_no_file_names_a_product_of_fewer_than_five_customers(first_job, tmp_path):
    directory = first_job.out / "latest"
    gather_artifacts(first_job.store.get_latest(), directory, tmp_path)
    assert {"topics.parquet", "segment_products.parquet"} <= {path.name for path in tmp_path.iterdir()}
    for path in directory.glob("*.*"):
        content = pd.read_parquet(path).to_csv().encode() if path.suffix == ".parquet" else path.read_bytes()
        assert RARE_PRODUCT.encode() not in content, path.name


def test_explanation_from_the_order_log_uses_the_published_topics(first_job):
    directory = first_job.out / "latest"
    assert explain_customer(directory, "3", str(first_job.input)) == explain_customer(directory, "3")


def test_line_break_in_a_product_does_not_reach_a_segment_name(first_job):
    model = TopicModel.load(first_job.out / "latest")
    model = replace(model, products=model.products + "\r\nlarge")
    phrases = generate_product_phrases(model, first_job.read_table("features"), first_job.read_segments().to_numpy())
    assert [phrase[3:] for phrase in phrases.values()] == [" large and similar"] * 3


def test_next_run_keeps_the_ids_and_learns_a_new_product(job, first_job):
    orders = ORDERS.replace({"item": {"P15": "P1 new"}})
    outcome = job.run(orders, **SETTINGS, as_of="2024-05-03")

    assert outcome.record.origin == "incumbent"
    assert get_groups_by_topic(job) == get_groups_by_topic(first_job)
    assert (job.read_segments() == first_job.read_segments()).mean() > 0.97
    weights = job.read_table("topic_products").query("product == 'P1 new'").set_index("topic").weight
    assert get_groups_by_topic(job)[weights.idxmax()] == "1"


def test_fresh_run_matches_the_ids_and_gives_a_new_topic_an_unused_one(job, first_job):
    new_orders = make_product_orders(4, 400, seed=1).query("id % 4 == 3")
    orders = pd.concat([ORDERS, new_orders.assign(id=new_orders.id + 1_000)])
    job.run(orders, **SETTINGS | {"k": 4}, as_of="2024-05-03", fresh=True, seed=5)
    assert get_groups_by_topic(job) == get_groups_by_topic(first_job) | {4: "3"}


def test_score_ignores_unseen_products(job):
    unseen_orders = pd.concat([ORDERS[ORDERS.id < 100], ORDERS[ORDERS.id == 0].assign(id=5_000)]).assign(item="new")
    segments, warnings = score_orders(job, pd.concat([ORDERS, unseen_orders.tail(100)]))

    assert (segments.drop(5_000) == job.read_segments()).mean() > 0.97
    assert segments[5_000] in set(job.read_segments())
    assert any("new or rare product" in warning for warning in warnings)


def test_renamed_products_are_held_back_until_accepted(job):
    renamed = ORDERS.assign(item="X" + ORDERS.item)
    with pytest.raises(HeldBack, match="renamed"):
        score_orders(job, renamed)
    with pytest.raises(HeldBack, match="renamed"):
        job.run(renamed, **SETTINGS, as_of="2024-05-03")
    job.run(renamed, **SETTINGS, as_of="2024-05-03", accept_change=True)
    assert TopicModel.load(job.out / "latest").record.topic_ids == (4, 5, 6)


def test_products_without_structure_add_no_feature(tmp_path):
    job = Job(tmp_path)
    outcome = job.run(make_product_orders(group_count=1), **SETTINGS)
    assert job.read_table("features").filter(like="topic").columns.empty
    assert job.read_table("segment_products").empty
    assert any('do not use column "item"' in warning for warning in outcome.record.warnings)


def test_default_k_allows_one_segment_per_topic(tmp_path):
    settings = Settings(id="id", date="day", amount="paid", product="item")
    table = fit_topic_features(settings, read_input(settings, make_product_orders(5)), RunStore(tmp_path))
    assert resolve_columns(settings, table).k == (5, 10)


def test_column_of_unique_values_is_rejected(tmp_path):
    with pytest.raises(InputError, match="fewer than 2 values"):
        Job(tmp_path).run(ORDERS.assign(item=range(len(ORDERS))), **SETTINGS)
