"""The names of the files and directories that emseg writes."""

# In the output directory.
RUNS_DIRECTORY = "runs"
LATEST_LINK = "latest"
SCORES_DIRECTORY = "scores"
MLFLOW_DIRECTORY = "mlflow"
STAGING_DIRECTORY = ".emseg-staging"
LOCK_FILE = ".lock"
WITHDRAWN_FILE = "withdrawn.json"
DELIVERED_FILE = "delivered.json"

# In a delivery directory, next to RUNS_DIRECTORY.
LATEST_POINTER_FILE = "latest.json"

# In a run directory.
RUN_RECORD_FILE = "run.json"
MODEL_FILE = "model.json"
DATA_PROFILE_FILE = "profile.json"
SELECTION_SAMPLE_FILE = "chosen_on.arrow"
GATE_EXAMPLES_FILE = "examples.json"
RETIRED_DIRECTORY = "retired"
ASSIGNMENTS_FILE = "assignments.parquet"
FEATURES_FILE = "features.parquet"
SEGMENTS_FILE = "segments.parquet"
SEGMENT_HISTORY_FILE = "segment_history.parquet"
SWEEP_FILE = "sweep.parquet"
TOPICS_FILE = "topics.json"
TOPIC_PRODUCTS_FILE = "topic_products.parquet"
REPORT_FILE = "report.html"
REPORT_NO_ROWS_FILE = "report_no_rows.html"
DATA_DICTIONARY_FILE = "data_dictionary.md"
PLOTS_DIRECTORY = "plots"
