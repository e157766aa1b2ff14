"""Replicas of the server on Ray Serve. Only `app` is public: see docs/guides/deploying.md."""

import asyncio
import logging
import os
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from pydantic import Field
from ray import serve
from ray.serve.config import RequestRouterConfig
from ray.serve.request_router import FIFOMixin, PendingRequest, RequestRouter, RunningReplica
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from s2s import S2SError
from s2s.privacy import logs
from s2s_pipelines.config import Config, ConfigError, load_config
from s2s_pipelines.config.presets import PRESETS
from s2s_pipelines.config.section import Section
from s2s_pipelines.server.access import require_strong_key
from s2s_pipelines.server.app import create_app
from s2s_pipelines.server.capacity import PROCESS_CALLS
from s2s_pipelines.server.models import Models
from s2s_pipelines.server.run import api_key

__all__ = ["app"]

_RECOVERY_SECONDS = 300  # for a replica to mend itself, before Ray replaces it
_ANSWER_SECONDS = 5  # for the other replicas to answer a question
_PROXY_KEYS = {"host", "port", "https", "certificate", "private_key"}
# Ray lowers its workers' priority, so any other program on the machine would leave gaps in calls.
_KEEP_PRIORITY = {"RAY_worker_niceness": "0"}
# Ray gives its proxy three such waits to start. At its own 5 s, `serve run` fails on a busy machine.
_WAIT_FOR_PROXY = {"RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "20"}


class Arguments(Section):
    config: str | None = None
    replicas: int = Field(1, ge=1)
    gpus: float | None = Field(None, ge=0)  # for each replica


def app(arguments: Arguments) -> serve.Application:
    """Each replica reads the config for itself, since a preset sizes its models to the card."""
    config, key = load_config(arguments.config), api_key()
    _check(config, key, arguments.replicas)
    for name, value in (_KEEP_PRIORITY | _WAIT_FOR_PROXY).items():  # for a cluster that `serve run` starts
        os.environ.setdefault(name, value)
    source = arguments.config or config.preset
    gpus = float(config.preset == "cuda") if arguments.gpus is None else arguments.gpus
    most_calls = config.server.max_calls or PROCESS_CALLS
    deployment = serve.deployment(
        serve.ingress()(Replica),
        name="s2s",
        num_replicas=arguments.replicas,
        ray_actor_options={"num_gpus": gpus, "runtime_env": {"env_vars": _KEEP_PRIORITY}},
        # Out of reach: at this limit Ray leaves a caller hanging, where the server refuses with a reason.
        max_ongoing_requests=2 * (most_calls + config.server.max_speech_requests) + 100,
        graceful_shutdown_timeout_s=config.server.drain_seconds,
        health_check_period_s=2,
        request_router_config=RequestRouterConfig(
            request_router_class=LeastBusy, request_routing_stats_period_s=1
        ),
        logging_config={"enable_access_log": False},
    )
    return deployment.bind(source if source in PRESETS else str(Path(source).expanduser().resolve()), key)


def _check(config: Config, key: str | None, replicas: int) -> None:
    exposure = "Ray's proxy may let other machines use this server."
    require_strong_key(key, config.server.allow_unauthenticated, exposure)
    for name in sorted(_PROXY_KEYS & config.server.model_dump(exclude_defaults=True).keys()):
        raise ConfigError(f"server.{name}: Ray's proxy does the listening, so set this in its http_options")
    if config.phone.sip:
        raise ConfigError("phone.sip: Ray's proxy carries only HTTP, so use `s2s serve`")
    if (config.server.workers or 1) > 1:
        raise ConfigError("server.workers: a replica is one process, so use more replicas")
    if config.wyoming:
        raise ConfigError("wyoming: Ray's proxy carries only HTTP, so use `s2s serve`")
    if config.mqtt and replicas > 1:
        raise ConfigError("mqtt: its topics describe one assistant, so it needs replicas=1")


class LeastBusy(FIFOMixin, RequestRouter):  # type: ignore[misc]
    """Of the replicas offered, Ray takes the one with the fewest open requests, and each call is one.

    Its own router would offer only two, and keep to the proxy's machine.
    """

    # Ray skips a replica that is slower than this to give its count, even for a full one. Its own limit of
    # 0.1 s is no longer than one garbage collection.
    queue_len_response_deadline_s = 1.0

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"use_replica_queue_len_cache": False})

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        replicas = random.sample(candidate_replicas, len(candidate_replicas))  # a burst sees equal counts
        willing = [replica for replica in replicas if replica.routing_stats.get("willing", True)]
        return [willing, replicas] if willing else [replicas]


class Replica:
    def __init__(self, source: str, key: str | None) -> None:
        logs.send_to(logging.StreamHandler(), logging.INFO)
        self._models, self._key = ClusterModels(load_config(source)), key
        self._models.load()
        self._health = Health(self._models)
        self._models.collector.take_over()

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return BehindProxy(create_app(self._models, self._key))

    async def record_routing_stats(self) -> dict[str, bool]:
        return {"willing": self._models.status == "ready" and not self._models.calls.full}

    async def check_health(self) -> None:
        """On the calls' own event loop, so Ray also notices if that is blocked."""
        self._health.check()

    async def hang_up(self, call_id: str) -> bool:
        return await Models.hang_up(self._models, call_id)

    async def use_once(self, ticket: str) -> bool:
        return await Models.use_once(self._models, ticket)

    async def report(self) -> tuple[str, bytes]:
        return serve.get_replica_context().replica_id.unique_id, await Models.report(self._models)

    def __del__(self) -> None:
        if hasattr(self, "_models"):  # or else its config could not be read
            self._models.close()


class Health:
    def __init__(self, models: Models, clock: Callable[[], float] = time.monotonic) -> None:
        self._models, self._clock, self._last_well = models, clock, clock()

    def check(self) -> None:
        status = self._models.status
        clogged = self._models.calls.full and not self._models.calls
        if status in ("ready", "unreachable") and not clogged:  # a new replica would not mend a back end
            self._last_well = self._clock()
        elif self._clock() - self._last_well > _RECOVERY_SECONDS:
            state = "full of stuck jobs" if clogged else status
            raise S2SError(f"This replica has been {state} for {_RECOVERY_SECONDS} s.")


class BehindProxy:
    """Fits the server to Ray's proxy."""

    def __init__(self, inner: ASGIApp) -> None:
        self._inner = inner

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gone = False

        async def watched() -> Message:
            nonlocal gone
            message = await receive()
            gone |= message["type"] == "websocket.disconnect"
            return message

        async def unless_gone(message: Message) -> None:
            if not gone:  # the proxy would log a traceback
                await send(message)

        await self._inner(scope, watched, unless_gone)
        # A WebRTC call's request stays open after its answer, so that Ray counts the call and drains it.
        if call := scope.get("s2s.call"):
            await asyncio.wait([call])  # which, if it is cancelled, leaves the call alone


class ClusterModels(Models):
    """A request may reach any replica, so these speak for all of them."""

    async def hang_up(self, call_id: str) -> bool:
        return await super().hang_up(call_id) or any(await _ask_all("hang_up", call_id))

    async def use_once(self, ticket: str) -> bool:
        return set(await _ask_all("use_once", ticket)) == {True}

    async def report(self) -> bytes:
        return await asyncio.to_thread(generate_latest, _ByReplica(dict(await _ask_all("report"))))


async def _ask_all(method: str, *arguments: object) -> list[Any]:
    """The answers of the replicas that are alive."""
    here = serve.get_replica_context()
    everyone = await asyncio.to_thread(serve.get_deployment_handle, here.deployment, here.app_name)
    asked = everyone.broadcast(method, *arguments)
    try:
        answers = await asked.results_async(timeout_s=_ANSWER_SECONDS, return_exceptions=True)
    except TimeoutError:
        raise HTTPException(504, f"A replica gave no answer in {_ANSWER_SECONDS} s.") from None
    return [answer for answer in answers if not isinstance(answer, BaseException)]


class _ByReplica:
    def __init__(self, reports: dict[str, bytes]) -> None:
        self._reports = reports

    def collect(self) -> Iterator[Metric]:
        merged: dict[str, Metric] = {}
        for replica, report in self._reports.items():
            for family in text_string_to_metric_families(report.decode()):
                for sample in family.samples:
                    sample.labels["replica"] = replica
                if merged.setdefault(family.name, family) is not family:
                    merged[family.name].samples += family.samples
        return iter(merged.values())
