"""Finds the code that keeps a process's event loop or GIL from all other requests: a call, a function or a layer."""

from loadgen.probe.code import Code
from loadgen.profiler.explain.blocking import blocking_calls
from loadgen.profiler.explain.layers import Layers
from loadgen.profiler.explain.spots import Stall
from loadgen.profiler.explain.threads import hot_functions
from loadgen.profiler.explain.totals import Totals
from loadgen.profiler.watch import ProfileEvidence
from loadgen.results.findings import Usage


def busy_code(evidence: ProfileEvidence, usage: list[Usage], code: Code, totals: Totals) -> list[Stall]:
    found: list[Stall] = []
    for name, own in evidence.by_process().items():
        layers = Layers(own, code)
        cores = sum(each.cpu_cores for each in usage if each.name == "service" and each.process in (name, None))
        middleware, samples = layers.costly_middleware(totals)
        stalls = [*blocking_calls(samples, code, totals), *hot_functions(samples, code, totals, cores)]
        found += [*middleware, *stalls, *layers.costly_entries(samples, stalls, totals)]
    return found
