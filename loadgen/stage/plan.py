"""Plans how a variant starts, and finds what is wrong with it before anything is started."""

import os
import re
import shlex
import ssl
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from loadgen.errors import UsageError, suggest
from loadgen.machine.hosts import hosts_of, require_allowed
from loadgen.scenario import faults
from loadgen.scenario.model import Scenario
from loadgen.scenario.parts import Variant
from loadgen.scenario.validate import Validator
from loadgen.stores.kinds import KINDS, shared_commands, stores_of
from loadgen.wire.request import check_header


@dataclass(frozen=True)
class Plan:
    """A variant laid over the scenario's service, with its placeholders still in place.

    `name` is what reports call it, and `variant_name` what the scenario does: a comparison may rename a side.
    """

    name: str
    variant_name: str
    variant: Variant
    command: str | None
    url: str | None
    env: dict[str, str]
    cwd: Path
    ca_pem: str | None

    def uses(self, placeholder: str) -> bool:
        return any(f"{{{placeholder}}}" in text for text in (self.command or "", *self.env.values()))


def make_plan(scenario: Scenario, name: str, variant: Variant, allowed_hosts: Collection[str]) -> Plan:
    service = scenario.service
    plan = Plan(
        name=name,
        variant_name=name,
        variant=variant,
        command=variant.command or (None if variant.url else service.command),
        url=variant.url or (None if variant.command else service.url),
        env={key: str(value) for key, value in {**service.env, **variant.env}.items()},
        cwd=(scenario.directory / (variant.cwd or service.cwd or ".")).resolve(),
        ca_pem=_read_ca(scenario.directory / service.ca) if service.ca else None,
    )
    with Validator(f"Variant {name!r}" if len(scenario.variants) > 1 else "Scenario") as rules:
        _check(rules, scenario, plan)
        for fault in scenario.faults_of(variant):
            _check_fault(rules, scenario, plan, fault)
    stores = stores_of(scenario)
    hosts = hosts_of(plan.url) if plan.url else []
    hosts += [host for store in stores for env in (os.environ, os.environ | plan.env) for host in store.hosts(env)]
    for host in hosts:
        require_allowed(host, allowed_hosts)
    for store in stores:
        store.check()
    return plan


def fill(text: str, values: Mapping[str, str]) -> str:
    # ${tmp} is a shell's variable.
    placeholder = rf"(?!(?<=\$)\{{tmp)\{{({'|'.join(map(re.escape, _placeholders()))})\}}"
    return re.sub(placeholder, lambda match: sys.executable if match[1] == "python" else values[match[1]], text)


def split(command: str, values: Mapping[str, str]) -> list[str]:
    """Splits a command before filling it in, so that a value with spaces or quotes stays one word."""
    return [fill(word, values) for word in shlex.split(command)]


def _placeholders() -> list[str]:
    return ["port", "python", "tmp", *(name for kind in KINDS.values() for name in kind.placeholders())]


def _check(rules: Validator, scenario: Scenario, plan: Plan) -> None:
    rules.require(plan.cwd.is_dir(), f"cwd {plan.cwd} is not a folder; it is relative to the scenario file.")
    others = shared_commands(scenario)
    texts = [plan.command or "", *plan.env.values(), *others]
    for kind in KINDS.values():
        missing = kind.named_in(*texts) and not kind.of(scenario)
        rules.require(not missing, f"{{{kind.name}}} is used; add {kind.name}={kind.title}().")
        for name in re.findall(rf"(?<!\$)\{{({kind.name}\.\w+)\}}", " ".join(texts)) if kind.parts else ():
            rules.require(
                name in _placeholders(), f"{{{name}}} is no placeholder. {suggest(name, kind.placeholders())}"
            )
    rules.require(
        not (plan.url and plan.variant.env and not plan.variant.url and not others),
        "env cannot change a service that is already up; use Variant(url=...), or give the Service a command.",
    )
    rules.require(
        plan.command or not (scenario.load.restarts_service or scenario.measure.restarts_service),
        "restart=True needs a service that loadgen started; give it a command.",
    )
    for name, value in scenario.service.headers.items():
        try:
            check_header(name, str(value))
        except ValueError as error:
            rules.require(False, f"{error}.")


def _check_fault(rules: Validator, scenario: Scenario, plan: Plan, fault: object) -> None:
    name = type(fault).__name__
    rules.require(isinstance(fault, faults.Fault), "each of faults must be a fault, such as faults.Kill().")
    if kind := next((kind for kind in KINDS.values() if isinstance(fault, kind.faults)), None):
        store = kind.of(scenario)
        rules.require(store and store.private, f"{name} {kind.faults_need}")
    elif isinstance(fault, faults.Kill) and fault.worker is None:
        rules.require(plan.command, f"{name} touches only a service that loadgen started; give it a command.")
    elif isinstance(fault, faults.Kill) and fault.worker is not None:
        rules.require(fault.worker < len(scenario.workers), f"there is no worker {fault.worker}; they count from 0.")


def _read_ca(path: Path) -> str:
    try:
        pem = path.read_text(encoding="utf-8-sig")
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"Cannot read certificates from {path}: {error}. Give a PEM file.") from None
    return pem
