"""`diff` compares two stored runs by operation, and writes a run folder of its own."""

import datetime
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from loadgen.analysis.rebuild import with_operations
from loadgen.commands.compare.baseline_and_candidate import breaks_a_users_check
from loadgen.commands.compare.statistics.comparison import conclude, unmeasured
from loadgen.commands.compare.statistics.samples import Tolerances
from loadgen.commands.compare.statistics.stored import (
    DRIFT,
    DRIFT_BETWEEN_MACHINES,
    StoredSide,
    judge_stored,
    read_side,
)
from loadgen.errors import UsageError, suggest, writing
from loadgen.history.history import History
from loadgen.report.files import write_reports
from loadgen.report.verdicts import as_it_stands
from loadgen.results.comparison import Comparison, OperationOutcome
from loadgen.results.folder import HISTORY, RESULT, RunFolder
from loadgen.results.result import Result, VariantResult
from loadgen.runner import provenance
from loadgen.runner.command_line import command_line

# How long a load went on does not change what a request meets.
_LENGTH = re.compile(r" for [\d.,e+]+ s|, \d+ rounds?")
_IN_DOUBT: dict[OperationOutcome, OperationOutcome] = {"slower": "looks slower", "within tolerance": "unsure"}


@dataclass(frozen=True)
class _Stored:
    folder: RunFolder
    result: Result

    @classmethod
    def open(cls, path: Path) -> "_Stored":
        folder = RunFolder(path.parent if path.name == RESULT and path.is_file() else path)
        result = as_it_stands(with_operations(folder.read_result(), folder))
        if result.command in ("capacity", "explore", "profile", "trace"):
            raise UsageError(
                f"{path} is from `loadgen {result.command}`, whose figures are not those of one undisturbed load. "
                "Name a folder from `run`, `burst` or `compare`."
            )
        return cls(folder, result)

    def inside(self, name: str) -> Path:
        if not (path := (self.folder.path / name).resolve()).is_relative_to(self.folder.path.resolve() / "variants"):
            raise UsageError(f"{self.folder.path / RESULT} is damaged: {name!r} is not among its variants' folders.")
        return path

    def read(self, variant: VariantResult) -> StoredSide:
        if not (variant.requests.ok and variant.latency and any(round.measured for round in variant.rounds)):
            return StoredSide(variant)
        try:
            return read_side(variant, lambda name: History(self.inside(name) / HISTORY))
        except (OSError, msgspec.DecodeError) as error:
            raise UsageError(
                f"Cannot read a history in {self.folder.path}: {error}. `diff` needs the whole run folder."
            ) from None


def diff(
    baseline: Path,
    candidate: Path,
    tolerances: Tolerances,
    variant: str | None = None,
    out: Path | None = None,
    seed: int = 0,
) -> Result:
    """Compares two run folders, which it only reads. Nothing here is random, so `seed` is only recorded."""
    runs = _Stored.open(baseline), _Stored.open(candidate)
    if out and any(run.folder.path.resolve().is_relative_to(out.resolve()) and (out / RESULT).exists() for run in runs):
        raise UsageError(f"--out {out} holds one of the runs to compare. Name another folder.")
    names = [run.folder.path.resolve().name for run in runs]
    names = names if names[0] != names[1] else ["baseline", "candidate"]
    chosen = zip(runs, _choose(runs, variant), names, strict=True)
    before, after = (run.read(replace(own, name=name)) for run, own, name in chosen)
    words = [str(baseline), str(candidate), *(["--variant", variant] if variant else [])]
    words += [] if tolerances.by_default else ["--tolerance", str(tolerances.throughput)]
    words += ["--latency-tolerance", str(tolerances.latency)]
    result = Result(
        verdict="inconclusive",
        command="diff",
        scenario=runs[1].result.scenario,
        complete=True,
        comparison=(comparison := _compare(runs, before, after, tolerances)),
        notes=list(_differences(runs, before.variant, after.variant)),
        seed=seed,
        started_at=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        versions=provenance.versions(),
        git_revision=runs[1].result.git_revision,
        repeat=command_line(["loadgen", "diff", *words]),
    )
    result.verdict, result.reason = conclude(comparison, before.variant, after.variant)
    with RunFolder.claim(f"{result.scenario}-diff", out) as folder:
        result.folder = str(folder.path)
        result.variants = [_copy(run, side.variant, folder) for run, side in zip(runs, (before, after), strict=True)]
        folder.write_text(RESULT, result.to_json())
        write_reports(folder, result)
    return result


def _choose(runs: tuple[_Stored, _Stored], wanted: str | None) -> list[VariantResult]:
    """Picks a variant from each run: the one `wanted`, or else a comparison's candidate or the only one possible."""
    each = [{variant.name: variant for variant in run.result.variants} for run in runs]
    if wanted and not any(wanted in variants for variants in each):
        raise UsageError(f"Neither run has a variant {wanted!r}. {suggest(wanted, each[0] | each[1])}")
    common, chosen = each[0].keys() & each[1].keys(), []
    for run, variants in zip(runs, each, strict=True):
        comparison = run.result.comparison
        name = wanted or (comparison.candidate if comparison else min(common) if len(common) == 1 else None)
        if not variants:
            raise UsageError(f"{run.folder.path} has no variant that was run. Name another run.")
        if name not in variants and len(variants) > 1:
            raise UsageError(f"Name a variant with --variant. {run.folder.path} has: {', '.join(variants)}.")
        chosen.append(variants.get(name or "") or next(iter(variants.values())))
    return chosen


def _compare(
    runs: tuple[_Stored, _Stored], before: StoredSide, after: StoredSide, tolerances: Tolerances
) -> Comparison:
    old, new = before.variant, after.variant
    if silent := [side.variant.name for side in (before, after) if not side.carried]:
        why = f"{silent[0]} has no ok operation in a measured round"
        return replace(unmeasured(old.name, new.name, tolerances.throughput, why), method=None)
    machines = {run.result.versions.get("machine") for run in runs} - {None}
    drift = DRIFT_BETWEEN_MACHINES if len(machines) > 1 else DRIFT
    comparison = judge_stored(before, after, tolerances, drift, baseline_is_wrong=breaks_a_users_check(old))
    comparison.generator_limited = old.generator.starved or new.generator.starved
    if obstacle := _why_not_comparable(runs, old, new, comparison):
        comparison.verdict, comparison.explanation = "inconclusive", f"{obstacle}, so speed is not judged."
        for operation in comparison.operations:
            operation.verdict = "inconclusive"
            operation.outcome = _IN_DOUBT.get(operation.outcome, operation.outcome)
    return comparison


def _why_not_comparable(
    runs: tuple[_Stored, _Stored], old: VariantResult, new: VariantResult, comparison: Comparison
) -> str:
    if _LENGTH.sub("", old.load) != _LENGTH.sub("", new.load):
        return f"The loads differ ({old.load}, against {new.load})"
    if _faults(old) != _faults(new):
        return f"The faults differ ({_faults(old)}, against {_faults(new)})"
    if len({bool(run.result.comparison and run.result.comparison.method == "one-core") for run in runs}) > 1:
        return "One run had only half of a core, as one side of a comparison"
    if new.generator.starved or (old.generator.starved and comparison.verdict != "fail"):
        side = new if new.generator.starved else old
        who = f"fake {fake.name}" if (fake := side.generator.limiting_fake) else "generator"
        return f"The {who} was the limit in {side.name}"
    if (quick := _had_quick_commits(old)) != _had_quick_commits(new) or (quick and comparison.verdict != "fail"):
        return (
            f"The Postgres of {old.name if quick else new.name} may not have waited for the disk at a commit (repeat "
            "that run, with a latency limit if it is a burst)"
        )
    return ""


def _had_quick_commits(variant: VariantResult) -> bool:
    """The releases that did not record this never let a private Postgres wait for the disk."""
    service = variant.service
    return bool(service and ("Postgres" in service.stores if service.quick_commits is None else service.quick_commits))


def _faults(variant: VariantResult) -> str:
    return ", ".join(sorted({fault.fault for round in variant.rounds for fault in round.faults})) or "none"


def _differences(runs: tuple[_Stored, _Stored], old: VariantResult, new: VariantResult) -> Iterator[str]:
    def facts(result: Result, variant: VariantResult) -> dict[str, object]:
        service = variant.service
        return {
            "scenario": result.scenario,
            "load": variant.load,
            "faults": _faults(variant),
            "git revision": result.git_revision,
            "service processes": service and service.processes,
            "stores": service and (", ".join(service.stores) or "none"),
            "load processes": variant.generator.processes,
            "machine": None,
            **{
                name if name in ("machine", "platform") else f"{name} version": v for name, v in result.versions.items()
            },
        }

    before, after = facts(runs[0].result, old), facts(runs[1].result, new)
    differing = [name for name in before if before[name] and after.get(name) and before[name] != after[name]]
    yield from (f"The runs differ in their {name}: {before[name]}, against {after[name]}." for name in differing)
    if not (before["machine"] and after["machine"]):
        yield "A run does not say which machine it was made on. The intervals assume that it was the same one."
    elif not differing:
        yield "The runs have the same load, kind of machine and versions."


def _copy(run: _Stored, variant: VariantResult, folder: RunFolder) -> VariantResult:
    """Copies a variant with its histories and logs, so that the new folder's reports can be rebuilt from it alone."""
    places = {"": ""}
    for name in filter(None, dict.fromkeys([variant.folder, *(round.folder for round in variant.rounds)])):
        source = run.inside(name)
        place = folder.new_variant_folder(variant.name, source.name)
        with writing(place):
            for file in source.glob("*"):
                if file.is_file() and not file.is_symlink():
                    shutil.copyfile(file, place / file.name)
        places[name] = folder.relative(place)
    rounds = [replace(round, folder=places[round.folder]) for round in variant.rounds]
    return replace(variant, folder=places[variant.folder], rounds=rounds)
