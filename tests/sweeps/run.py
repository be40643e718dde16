"""Compiling the cases of one sweep, many to a library, and running them."""

import faulthandler
import subprocess
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx

import aotc

from . import oracle
from .case import SWEEPS, VARIANTS, Array, Case, Draw
from .forms import FORMS, build, merged

MODELS_PER_LIBRARY = 10
TIME_LIMIT_S = 120


@dataclass(frozen=True)
class Trial:
    case: Case
    feeds: dict[str, Array]
    judge: str
    wanted: list[Array]


@dataclass(frozen=True)
class Subject:
    """One form of one case, with the variants that fit it."""

    label: str
    model: onnx.ModelProto
    trials: list[Trial]


@dataclass
class Report:
    counts: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)


class Fault(Exception):
    def __init__(self, text: str, trial: Trial) -> None:
        operands = trial.case.operands.items()
        shown = [
            f"{k}={v.value.dtype}{list(v.value.shape)}{v.value.ravel().tolist() if v.value.size < 9 else ''}"
            for k, v in operands
        ]
        nodes = [" ".join(onnx.printer.to_text(node).split()) for node in trial.case.graph.node]
        source = nodes[0] if len(nodes) == 1 else f"{len(nodes)} nodes"
        super().__init__(f"{text}\n    opset {trial.case.opset}: {source}\n    {' '.join(shown)}")


def _restart_time_limit() -> None:
    """Past it, the process prints where it is and ends. The compiler's own limit comes first."""
    faulthandler.dump_traceback_later(2 * TIME_LIMIT_S, exit=True)


def _subjects(name: str, number: int, forms: Sequence[str], counts: Counter[str]) -> list[Subject]:
    _restart_time_limit()
    cases = [case for variant in range(VARIANTS) if (case := SWEEPS[name].draw(Draw(name, number, variant)))]
    judged = [(case, *verdict) for case in cases if (verdict := oracle.expected(case))]
    counts["unjudged"] += len(cases) - len(judged)
    counts["cases"] += bool(judged)
    subjects = []
    for form in [form for form in FORMS if form.name in forms and judged]:
        built = [build(case, form) for case, *_ in judged]
        model = built[0][0]
        trials = [Trial(c, feeds, j, w) for (own, feeds), (c, j, w) in zip(built, judged, strict=True) if own == model]
        if rewrite := trials[0].case.rewrite:
            rewrite(model)
        subjects.append(Subject(f"{name}/{number} ({form.name})", model, trials))
    return subjects


def _check(command: Sequence[str], subjects: Sequence[Subject]) -> None:
    """Raises the first fault."""
    _restart_time_limit()
    is_alone = len(subjects) == 1
    model = subjects[0].model if is_alone else merged([subject.model for subject in subjects])
    prefixes = [""] if is_alone else [f"{position}." for position in range(len(subjects))]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.onnx").write_bytes(model.SerializeToString())
        done = subprocess.run(
            [*command, "--quiet", "model.onnx"],
            check=False,
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT_S,
        )
        if done.returncode:
            raise Fault(f"status {done.returncode}: {' '.join(done.stderr.split())[:400]}", subjects[0].trials[0])
        library = aotc.load(Path(folder, "libmodel.so"), threads=1)
    with library:
        for turn in range(max(len(subject.trials) for subject in subjects)):
            trials = {
                p: subject.trials[turn % len(subject.trials)] for p, subject in zip(prefixes, subjects, strict=True)
            }
            try:
                results = library.run({p + name: x for p, trial in trials.items() for name, x in trial.feeds.items()})
            except aotc.RunError as error:
                text = f"the run fails, unlike the {trials[prefixes[0]].judge}: {error}"
                raise Fault(text, trials[prefixes[0]]) from None
            for prefix, trial in trials.items():
                actual = [results[prefix + output.name] for output in trial.case.graph.output]
                if mismatch := oracle.difference(trial.case, actual, trial.wanted):
                    opinions = oracle.second_opinion(trial.case, actual) if is_alone else ""
                    raise Fault(f"by the {trial.judge}, {mismatch}; {opinions}", trial)


def _check_all(command: Sequence[str], subjects: Sequence[Subject], report: Report) -> None:
    try:
        _check(command, subjects)
    except Fault as fault:
        before = len(report.faults)
        for subject in subjects if len(subjects) > 1 else []:
            _check_all(command, [subject], report)
        if len(report.faults) == before:
            report.faults.append(f"{', '.join(subject.label for subject in subjects)}: {fault}")
    else:
        report.counts["models"] += len(subjects)
        report.counts.update(f"runs by the {trial.judge}" for subject in subjects for trial in subject.trials)


def run(command: Sequence[str], name: str, numbers: Sequence[int], forms: Sequence[str]) -> Report:
    warnings.simplefilter("ignore")
    report, groups = Report(), defaultdict(list)
    for number in numbers:
        for subject in _subjects(name, number, forms, report.counts):
            case = subject.trials[0].case
            groups[subject.label if case.rewrite or case.functions else case.opset].append(subject)
    for group in groups.values():
        for start in range(0, len(group), MODELS_PER_LIBRARY):
            _check_all(command, group[start : start + MODELS_PER_LIBRARY], report)
    return report
