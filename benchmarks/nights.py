"""Replay consecutive nights of an order log, and print the gates that fired and the share of customers who moved."""

import argparse
from datetime import date, timedelta
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from flows import pipeline
from tasks.ingestion import read_input
from tasks.outcome import HeldBack
from tasks.settings import Settings
from tasks.storage.run_record import RunRecord


def run_pipeline(settings: Settings) -> RunRecord:
    try:
        return pipeline.segment(settings).record
    except HeldBack as held_back:
        return held_back.outcome.record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input")
    for name in ("id", "date", "amount"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("quantity", "order"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--nights", type=int, default=60)
    parser.add_argument("--last", type=date.fromisoformat, help="the last night (default: the log's last day)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = vars(parser.parse_args())
    night_count, last_day = arguments.pop("nights"), arguments.pop("last")
    last_day = last_day or read_input(Settings(**arguments)).as_of

    runs = []
    print("night       customers   K  model       moved  seconds  gates and events")
    with TemporaryDirectory() as output_directory:
        for days_left in reversed(range(night_count)):
            start_time = perf_counter()
            run = run_pipeline(
                Settings(
                    **arguments, as_of=last_day - timedelta(days_left), out=output_directory, track=False, figures=False
                )
            )
            runs.append(run)
            moved_text = f"{run.metrics['moved_share']:.2%}" if "moved_share" in run.metrics else ""
            messages = [
                *(gate.message for gate in run.gates),
                *run.describe_changes(),
            ]
            if run.proposal:
                messages.append("Proposal.")
            columns = f"{run.as_of} {run.rows:10,} {run.k or '':>3}  {run.origin or '':10} {moved_text:>6}"
            print(f"{columns} {perf_counter() - start_time:8.1f}  {' '.join(messages)}", flush=True)

    published = [run for run in runs if run.status == "published"]
    promotion_count = sum(run.origin == "challenger" for run in published)
    print(f"\n{len(published)} of {night_count} nights published; {sum(len(run.gates) for run in runs)} gates fired.")
    proposal_count = sum(bool(run.proposal) for run in runs)
    print(f"The challenger won on {promotion_count} nights, and was only proposed on {proposal_count}.")
    if moved_shares := [run.metrics["moved_share"] for run in published if "moved_share" in run.metrics]:
        print(f"Customers moved per night: median {median(moved_shares):.2%}, at most {max(moved_shares):.2%}.")


if __name__ == "__main__":
    main()
