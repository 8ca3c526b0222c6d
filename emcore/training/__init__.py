"""Train a model: select a candidate, apply rules and known members, and run EM on all rows."""
