import pandas as pd

from tasks.tracking.upload import gather_artifacts
from tests.pipeline_helpers import Job, make_customers


def test_small_groups_are_removed_from_artifacts(tmp_path):
    job = Job(tmp_path)
    frame = make_customers()
    frame = frame.assign(known=frame.id.str[0].mask(frame.index == 0, "one person"))
    job.run(frame, k=3, labels="known", as_of="2024-05-01")
    outcome = job.run(frame, k=3, labels="known")
    *large_segments, last_segment = outcome.record.segments
    run = outcome.record.replace(segments=(*large_segments, last_segment.replace(size=4)))
    staging_directory = tmp_path / "artifacts"
    gather_artifacts(run, outcome.folder, staging_directory)

    for table_name in ("top_features", "profiles", "rules", "drift"):
        assert set(job.read_table(table_name).segment.dropna()) == {1, 2, 3}
        table = pd.read_parquet(staging_directory / f"{table_name}.parquet")
        assert set(table[table.get("feature", table.segment).notna()].segment.dropna()) == {1, 2}
    assert pd.read_parquet(staging_directory / "segments.parquet").description.astype(bool).tolist() == [
        True,
        True,
        False,
    ]
    assert set(job.read_table("labels").label) - set(pd.read_parquet(staging_directory / "labels.parquet").label) == {
        "one person"
    }
