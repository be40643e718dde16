"""Compare aotc with ONNX Runtime, onnx's evaluator and the spec: python -m tests.sweeps [SWEEP[/NUMBER]…]"""

import argparse
import multiprocessing
import os
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from . import ROOT, families  # noqa: F401 (importing the families registers their sweeps)
from .case import SWEEPS
from .forms import FORMS
from .run import Report, run


def run_apart(command: Sequence[str], name: str, numbers: Sequence[int], forms: Sequence[str]) -> Report:
    """In a process of its own, because native code can crash or hang."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        try:
            return process.submit(run, command, name, numbers, forms).result()
        except BrokenProcessPool:
            return Report(faults=[f"{name}: the process crashed, or passed its time limit"])


def main() -> int:
    forms = [form.name for form in FORMS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweeps", nargs="*", default=list(SWEEPS), help=f"any of: {', '.join(SWEEPS)}")
    parser.add_argument("--aotc", type=Path, default=ROOT / "target/release/aotc")
    parser.add_argument("--cpu", default="native")
    parser.add_argument("--share", type=float, default=1, help="of each sweep's cases; above 1, more are drawn")
    parser.add_argument("--quick", action="store_true", help="the first few cases of each sweep, in two forms")
    parser.add_argument("--form", action="append", choices=forms)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    command = [str(arguments.aotc.resolve()), f"--cpu={arguments.cpu}"]
    chosen = arguments.form or (["symbolic", "parameters"] if arguments.quick else forms)

    def numbers(name: str) -> range:
        sweep = SWEEPS[name]
        return range(sweep.quick_count() if arguments.quick else max(1, round(sweep.count * arguments.share)))

    counts = Counter[str]()
    # Processes rather than threads, since a fork beside another thread can inherit a lock that nobody will release.
    with ProcessPoolExecutor(arguments.jobs) as pool:
        jobs = []
        for selection in arguments.sweeps:
            name, _, number = selection.partition("/")
            jobs.append(pool.submit(run_apart, command, name, [int(number)] if number else numbers(name), chosen))
        for selection, job in zip(arguments.sweeps, jobs, strict=True):
            report = job.result()
            if report.counts["unjudged"] and not report.counts["cases"]:
                report.faults.append(f"{selection}: no other implementation runs any of its cases")
            counts += report.counts + Counter(faults=len(report.faults))
            for fault in report.faults:
                print(fault, flush=True)
    print(", ".join(f"{count} {what}" for what, count in sorted(counts.items())))
    return 1 if counts["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
