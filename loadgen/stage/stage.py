"""Sets up one variant's stage, and takes it down again."""

import contextlib
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import psutil

from loadgen.errors import StageError
from loadgen.redaction import credentials
from loadgen.redaction.redactor import SHORTEST_LEARNED
from loadgen.results.result import ServiceModel
from loadgen.scenario.model import Scenario
from loadgen.stage import logs
from loadgen.stage.client import Client
from loadgen.stage.listeners import Listeners
from loadgen.stage.machine import free_port
from loadgen.stage.plan import Plan, fill, needs_redis, split
from loadgen.stage.postgres import Database, open_postgres
from loadgen.stage.readiness import reach_process, reach_url
from loadgen.stage.redis import Cache, open_redis
from loadgen.stage.upstream import FakeUpstream, open_upstream
from loadgen.stage.workspace import Process, Workspace
from loadgen.wire.target import Target

SETUP_TIMEOUT_S = 600

Environment = Callable[[dict[str, str], Path], dict[str, str]]
"""Changes the environment of the service and its workers. It also gets a private scratch directory."""


class Stage:
    """`service` and `listeners` are None for a service given by URL. `scratch` holds the logs while it runs."""

    client: Client

    def __init__(self, scenario: Scenario, plan: Plan, workspace: Workspace, host: str) -> None:
        self.scenario, self.plan, self.workspace = scenario, plan, workspace
        self._host = host
        self.scratch = workspace.scratch()
        self.database: Database | None = None
        self.cache: Cache | None = None
        self.upstream: FakeUpstream | None = None
        self.service: Process | None = None
        self.listeners: Listeners | None = None
        self.workers: list[Process] = []

    @property
    def processes(self) -> list[Process]:
        """The service and its workers."""
        return [self.service, *self.workers] if self.service else self.workers

    def pids(self) -> list[int]:
        return [member.pid for process in self.processes for member in process.tree()]

    def exits(self) -> list[str]:
        """A sentence for each process that has ended by itself."""
        ended = [(process, process.exit_status()) for process in self.processes]
        return [f"{process.name} {status}. {logs.ending(process.log)}" for process, status in ended if status]

    def model(self) -> ServiceModel:
        tree = self.service.tree() if self.service else []
        threads = 0
        for member in tree:
            with contextlib.suppress(psutil.Error):
                threads += member.num_threads()
        stores = {"Postgres": self.database, "Redis": self.cache, "upstream": self.upstream}
        return ServiceModel(
            started_by=self.plan.command or self.client.target.url,
            processes=len(tree) or None,
            threads=threads or None,
            workers=list(self.scenario.workers),
            stores=[name for name, store in stores.items() if store],
        )

    async def wait_until_ready(self, port: int | None) -> None:
        assert self.service is not None
        service = self.scenario.service
        self.client = await reach_process(
            self.service, self._host, port, service.ready, service.start_timeout, self._connect
        )
        self.listeners = Listeners(self.service, self.client.target.port)

    def _connect(self, url: str, address: str) -> Client:
        target = Target.of(url, address, self.scenario.service.headers, self.plan.ca_pem)
        return Client(target, self.workspace, self.scenario.timeout)

    async def open_stores(self, stack: contextlib.AsyncExitStack) -> dict[str, str]:
        """Returns the values of the placeholders."""
        scenario, values = self.scenario, {"port": str(free_port())}
        if postgres := scenario.postgres:
            setup = scenario.directory / postgres.setup if postgres.setup else None
            opening = open_postgres(postgres.dsn, setup, self.workspace, self.scratch / "postgres.log")
            self.database = await stack.enter_async_context(opening)
            values["postgres"] = self.database.dsn
        if (redis := scenario.redis) and needs_redis(scenario, self.plan.variant):
            self.cache = await stack.enter_async_context(
                open_redis(redis.url, self.workspace, self.scratch / "redis.log")
            )
            values["redis"] = self.cache.url
        if scenario.upstream:
            self.upstream = await stack.enter_async_context(open_upstream(scenario.upstream, self.workspace.now))
            values["upstream"] = self.upstream.url
        return values

    async def start(self, stack: contextlib.AsyncExitStack, values: dict[str, str], environment: Environment) -> None:
        plan, service = self.plan, self.scenario.service
        # Unbuffered, or a kill would lose the very lines that explain it. uvicorn takes its default host from there.
        env = {
            "PYTHONUNBUFFERED": "1",
            **os.environ,
            **({} if self._host == "127.0.0.1" else {"UVICORN_HOST": self._host}),
        }
        env |= {name: fill(value, values) for name, value in plan.env.items()}

        def launch(name: str, command: str, log: str) -> contextlib.AbstractAsyncContextManager[Process]:
            return self.workspace.process(name, split(command, values), log=self.scratch / log, env=env, cwd=plan.cwd)

        if service.setup:
            async with launch("the setup command", service.setup, "setup.log") as setup:
                if await setup.wait(SETUP_TIMEOUT_S) != 0:
                    status = setup.exit_status() or f"was still running after {SETUP_TIMEOUT_S} s"
                    raise StageError(f"The service's setup command {status}. Mend it. {logs.ending(setup.log)}")
        env = environment(env, self.scratch)
        if plan.command:
            self.service = await stack.enter_async_context(launch("the service", plan.command, "service.log"))
        for index, command in enumerate(self.scenario.workers):
            self.workers.append(
                await stack.enter_async_context(launch(f"worker {index}", command, f"worker-{index}.log"))
            )
        if plan.url:
            self.client = await reach_url(plan.url, service.ready, service.start_timeout, self._connect)
        else:
            await self.wait_until_ready(int(values["port"]) if plan.uses("port") else None)
        if self.listeners:
            # The port accepts as soon as one worker is up, or even before; the others may still be importing.
            self.listeners.refresh()
            await self.listeners.quiet(timeout_s=5, samples=10)
        if exits := self.exits():
            raise StageError(f"Before any load, {exits[0]}")


def declare_secrets(scenario: Scenario, plan: Plan, workspace: Workspace) -> None:
    redactor = workspace.redactor
    redactor.declare(scenario.secrets)
    urls = (plan.url, plan.command, scenario.postgres and scenario.postgres.dsn, scenario.redis and scenario.redis.url)
    found = [secret for text in (*urls, *scenario.workers) if text for secret in credentials.in_url(text)]
    found += credentials.in_environment({**os.environ, **plan.env})
    for name, value in scenario.service.headers.items():
        found += credentials.in_header(name, str(value))
    redactor.declare(found, shortest=SHORTEST_LEARNED)


@contextlib.asynccontextmanager
async def open_stage(
    scenario: Scenario, plan: Plan, workspace: Workspace, folder: Path, host: str, environment: Environment
) -> AsyncIterator[Stage]:
    """A fresh service with fresh private stores, listening on `host`. Its logs end up in `folder`."""
    declare_secrets(scenario, plan, workspace)
    stage = Stage(scenario, plan, workspace, host)
    try:
        async with contextlib.AsyncExitStack() as stack:
            await stage.start(stack, await stage.open_stores(stack), environment)
            yield stage
    finally:
        for log in stage.scratch.glob("*.log"):
            logs.publish(log, folder / log.name, workspace.redactor)
            log.unlink()
