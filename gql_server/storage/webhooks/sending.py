"""Signs and posts deliveries, as the Standard Webhooks specification describes."""

import base64
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import aiohttp
import orjson
import standardwebhooks

from gql_server.base.clock import database_time
from gql_server.base.config import Config, Webhook
from gql_server.base.errors import StartupError
from gql_server.base.http_faults import parse_retry_after, root_cause
from gql_server.storage.jobs.kinds import JobAttempt, JobFailure, JobKind
from gql_server.storage.webhooks.events import KIND_PREFIX

_MINUTE, _HOUR = 60, 3600
RETRY_SECONDS = (2, 10, _MINUTE, 5 * _MINUTE, 30 * _MINUTE, _HOUR, 2 * _HOUR, 4 * _HOUR, 6 * _HOUR, 8 * _HOUR)
_LONGEST_RETRY_AFTER = 24 * _HOUR
_SHORTEST_SECRET_BYTES = 24


@asynccontextmanager
async def webhook_jobs(config: Config) -> AsyncIterator[list[JobKind]]:
    """A kind of job for each configured webhook."""
    # No shared limit on connections, which one slow receiver could use up. The job's time limit is the only one.
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(),
        trust_env=True,
    ) as http:
        yield [
            JobKind(
                name=KIND_PREFIX + name,
                handle=partial(_post, http, webhook.url, _signers(name, webhook)),
                concurrency=webhook.concurrency,
                retry_seconds=RETRY_SECONDS,
                timeout_seconds=webhook.timeout_seconds,
                keep_finished=True,
            )
            for name, webhook in config.webhooks.items()
        ]


def _signers(name: str, webhook: Webhook) -> list[standardwebhooks.Webhook]:
    """One for each secret in the variable. It holds two while a secret is being replaced."""
    secrets = os.environ.get(webhook.secret_env, "").split()
    with suppress(ValueError):
        keys = [base64.b64decode(secret.removeprefix("whsec_"), validate=True) for secret in secrets]
        if keys and all(len(key) >= _SHORTEST_SECRET_BYTES for key in keys):
            return [standardwebhooks.Webhook(key) for key in keys]
    raise StartupError(
        f"webhooks.{name}.secret_env: set the variable {webhook.secret_env} to whsec_ and at least "
        f'{_SHORTEST_SECRET_BYTES} random bytes in base64, as in "whsec_$(openssl rand -base64 32)". '
        "Put a space between two secrets."
    )


async def _post(
    http: aiohttp.ClientSession, url: str, signers: list[standardwebhooks.Webhook], attempt: JobAttempt
) -> None:
    job, now = attempt.job, database_time()
    event = {"type": job.payload["type"], "timestamp": job.created_at, "data": job.payload["data"]}
    body = orjson.dumps(event, option=orjson.OPT_UTC_Z)
    headers = {
        "content-type": "application/json",
        "webhook-id": job.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(signer.sign(job.id, now, body.decode()) for signer in signers),
    }
    try:
        async with http.post(url, data=body, headers=headers, allow_redirects=False) as response:
            status, retry_after = response.status, parse_retry_after(response.headers.get("Retry-After", ""))
    except aiohttp.ClientError as error:
        raise JobFailure(f"The request failed: {root_cause(error)}.") from None
    if status == 410:
        raise JobFailure("The receiver answered HTTP 410, so it wants no more. Remove this webhook.", retry=False)
    if not 200 <= status < 300:
        hint = " Redirects are not followed." if 300 <= status < 400 else ""
        wait = min(retry_after or 0, _LONGEST_RETRY_AFTER)
        raise JobFailure(f"The receiver answered HTTP {status}.{hint}", retry_after=wait)
