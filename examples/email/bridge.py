"""Turns mail into its sender's session, and sends the replies back in the thread."""

import asyncio
import email.policy
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiosmtplib
import mails
import trust
from aiosmtpd.smtp import SMTP, Envelope
from cachetools import TTLCache

from gql_server.client import ApiError, AsyncClient, FilePart, Message, Turn, TurnTimeout

# Keeps the owners of mail apart from those of your other sign-ins.
OWNER_PREFIX = "email:"
# Ends a loop with a robot that does not say that it is one.
MAILS_PER_HOUR = 20
# How long the sender's mail server waits to hear whether the agent can answer. SMTP allows ten minutes.
ANSWER_SECONDS = 120
CANNOT_ASK = "Nobody was asked, because the customer writes by mail. Put any question in your reply."

LATEST_MAILS = """query($id: ID!) {
  messages(sessionId: $id, channel: "email", role: USER, last: 20) { nodes { metadata } }
}"""
WAITING = """query($after: String) {
  interrupts(status: PENDING, forStaff: false, first: 100, after: $after) {
    nodes { id kind request run { session { owner } } }
    pageInfo { endCursor }
  }
}"""
STORED = "query($id: ID!) { message(id: $id) { session { id } run { id status } } }"
RETRY = "mutation($id: ID!) { retryRun(id: $id) { run { id } } }"
CANCEL = "mutation($id: ID!) { cancelInterrupt(id: $id) { interrupt { id } } }"

log = logging.getLogger("bridge")


class PutOff(Exception):
    """The mail can't be answered at present, so its sender's mail server should try again."""


@dataclass
class Bridge:
    admin: AsyncClient
    address: str
    # The arguments of `aiosmtplib.send` that lead to the mail server which sends for us.
    relay: dict[str, Any]
    state: Path
    agent: str = "default"
    find_key: trust.FindKey = trust.key_from_dns
    pause_seconds: float = 5
    _counts: TTLCache[str, set[str]] = field(default_factory=lambda: TTLCache(100_000, ttl=3600))
    _sending: asyncio.Lock = field(default_factory=asyncio.Lock)

    @asynccontextmanager
    async def running(self, host: str, port: int) -> AsyncIterator[int]:
        """Takes mail and sends replies. Gives the port."""
        await self.require_budget()
        self.state.mkdir(parents=True, exist_ok=True)
        if not (self.state / "cursor").exists():
            self.store_cursor(await self.admin.agent_message_cursor())
        domain = self.address.partition("@")[2]
        listener = await asyncio.get_running_loop().create_server(lambda: SMTP(self, hostname=domain), host, port)
        async with asyncio.TaskGroup() as tasks:
            following, declining = tasks.create_task(self.follow()), tasks.create_task(self.decline_interrupts())
            try:
                yield listener.sockets[0].getsockname()[1]
            finally:
                listener.close()
                declining.cancel()
                async with self._sending:
                    following.cancel()

    async def require_budget(self) -> None:
        """Anybody can make any number of addresses, so only a budget for the whole tenant bounds what mail costs."""
        budgets = (await self.admin.execute("{ budgets(first: 1) { scope } }"))["budgets"]
        if not any(budget["scope"] == "TENANT" for budget in budgets):
            raise PutOff("The tenant has no budget, and anybody can send mail. Use setBudget with wholeTenant: true.")

    async def handle_RCPT(self, _server: SMTP, _session: object, envelope: Envelope, to: str, _options: object) -> str:
        if to.lower() != self.address:
            return "550 There is no such mailbox."
        envelope.rcpt_tos.append(to)
        return "250 OK"

    async def handle_DATA(self, _server: SMTP, _session: object, envelope: Envelope) -> str:
        """After 451 the sender's mail server tries again, and after 550 it tells the sender."""
        try:
            await self.receive(envelope.content, envelope.mail_from)
        except trust.Refused as refusal:
            log.warning("Refused a mail from %r: %s", envelope.mail_from, refusal)
            return f"550 {mails.one_line(str(refusal)).encode('ascii', 'replace').decode()}"
        except Exception as error:
            is_expected = isinstance(error, PutOff | ApiError)
            log.warning("Put off a mail from %r: %s", envelope.mail_from, error, exc_info=not is_expected)
            return "451 The mail can't be answered yet. Try again later."
        return "250 OK"

    async def receive(self, raw: bytes, envelope_sender: str) -> None:
        mail = await asyncio.to_thread(email.message_from_bytes, raw, policy=email.policy.default)
        if mails.is_automatic(mail, envelope_sender):
            log.info("Dropped an automatic mail from %r.", envelope_sender)
            return
        sender, id, signed = await asyncio.to_thread(trust.verify, raw, self.address, self.find_key)
        user = self.admin.on_behalf_of(OWNER_PREFIX + sender)
        if stored := (await user.execute(STORED, {"id": id}))["message"]:
            await self.receive_again(user, id, stored)
            return
        recent = self._counts.setdefault(sender, set())
        if len(recent) >= MAILS_PER_HOUR:
            raise trust.Refused(f"We take {MAILS_PER_HOUR} mails an hour from one address. Please write again later.")
        await self.require_budget()

        text, attachments = await asyncio.to_thread(mails.read, mail)
        thread = mails.thread_of(mail, signed.get("Subject", ""))
        # A quote of anything but our own mail is news to the session.
        if f".{self.address}>" in mail.get("In-Reply-To", ""):
            text = await asyncio.to_thread(mails.without_history, text, self.address) or text
        elif thread["subject"]:
            text = f"Subject: {thread['subject']}\n\n{text}".strip()
        try:
            files = [await user.upload(content, name=name, media_type=kind) for name, kind, content in attachments]
            turn = await user.send(
                text, id=id, agent=self.agent, channel="email", sender=sender, file_ids=files, metadata=thread
            )
        except ApiError as error:
            if error.code in ("BAD_USER_INPUT", "GUARD_BLOCKED", "LIMIT_EXCEEDED"):
                raise trust.Refused(error.message) from error
            raise
        recent.add(id)
        await require_answer(user, turn)

    async def receive_again(self, user: AsyncClient, id: str, stored: dict[str, Any]) -> None:
        """Takes another copy of a stored mail. If its run failed, that is tried again."""
        if not (run := stored["run"]):
            return
        if run["status"] == "FAILED":
            await self.require_budget()
            try:
                await user.execute(RETRY, {"id": run["id"]})
            except ApiError as error:
                if error.code == "CONFLICT":  # a later mail's turn is shown this one too
                    return
                raise
        await require_answer(user, Turn(stored["session"]["id"], id, run["id"]))

    async def follow(self) -> None:
        """Sends each reply, and then moves the cursor past it. After a failure it starts again from the cursor."""
        while True:
            try:
                cursor = (self.state / "cursor").read_text()
                feed = self.admin.agent_messages(cursor, channel="email", on_quiet=self.store_cursor)
                async with aclosing(feed) as events:
                    async for event in events:
                        async with self._sending:
                            await self.deliver(event.message)
                            self.store_cursor(event.cursor)
            except (ApiError, aiosmtplib.SMTPException, OSError) as error:
                if isinstance(error, ApiError) and error.code.startswith("CURSOR_"):
                    raise
                log.warning("Replies are waiting: %s", error)
            await asyncio.sleep(self.pause_seconds)

    async def decline_interrupts(self) -> None:
        """A mail can't answer a question or give an approval, so the agent is told to go on without it."""
        after = None
        while True:
            try:
                page = (await self.admin.execute(WAITING, {"after": after}))["interrupts"]
                for interrupt in page["nodes"]:
                    if (interrupt["run"]["session"]["owner"] or "").startswith(OWNER_PREFIX):
                        await self.decline(interrupt)
                if after := page["pageInfo"]["endCursor"]:
                    continue
            except ApiError as error:
                log.warning("Runs may be waiting: %s", error)
            await asyncio.sleep(self.pause_seconds)

    async def decline(self, interrupt: dict[str, Any]) -> None:
        if interrupt["kind"] == "APPROVAL":
            await self.admin.answer(interrupt["id"], approved=False, response=CANNOT_ASK)
        elif interrupt["kind"] == "QUESTION" and "toolServer" not in interrupt["request"]:
            await self.admin.answer(interrupt["id"], response=CANNOT_ASK)
        else:
            await self.admin.execute(CANCEL, {"id": interrupt["id"]})

    async def deliver(self, message: Message) -> None:
        # Any user of the API can name a `channel` and a `sender`, so only the owner says where a reply may go.
        owner = message.session.owner or ""
        recipient = owner.removeprefix(OWNER_PREFIX)
        if recipient == owner or not trust.ADDRESS.fullmatch(recipient):
            return
        # An admin is shown the workings, so read the reply as its recipient.
        user = self.admin.on_behalf_of(owner)
        if not (reply := await user.message(message.id)):
            return
        given = [part.file for part in reply.parts if isinstance(part, FilePart)]
        files = [(file.name, file.media_type, await user.download(file)) for file in given]
        if not (reply.content.strip() or files):
            return
        mail = mails.write(reply, files, await find_thread(user, reply), self.address, recipient).as_bytes()
        try:
            await aiosmtplib.send(mail, sender=self.address, recipients=[recipient], **self.relay)
        except (aiosmtplib.SMTPRecipientsRefused, aiosmtplib.SMTPDataError) as error:
            refusal = error.recipients[0] if isinstance(error, aiosmtplib.SMTPRecipientsRefused) else error
            if refusal.code < 500:
                raise
            # It must not hold up the replies to everybody else.
            (self.state / f"{reply.id}.eml").write_bytes(mail)
            log.error("The relay refused %s.eml, which is kept in %s: %s", reply.id, self.state, refusal)

    def store_cursor(self, cursor: str) -> None:
        with (self.state / "cursor.new").open("w") as file:
            file.write(cursor)
            file.flush()
            os.fsync(file.fileno())
        (self.state / "cursor.new").replace(self.state / "cursor")


async def require_answer(user: AsyncClient, turn: Turn) -> None:
    """Puts the mail off if its run fails. The sender's mail server then keeps it, and in the end tells the sender."""
    with suppress(TurnTimeout):
        run, *_ = (await user.wait(turn, timeout=ANSWER_SECONDS)).runs
        if run.status == "FAILED":
            raise PutOff(f"Its run failed with {run.error and run.error.code}.")


async def find_thread(user: AsyncClient, reply: Message) -> dict[str, Any]:
    """That of the mail that is answered. A follow-up from staff, a teammate's reply or a reminder joins the latest."""
    if reply.in_reply_to and "references" in reply.in_reply_to.metadata:
        return dict(reply.in_reply_to.metadata)
    nodes = (await user.execute(LATEST_MAILS, {"id": reply.session.id}))["messages"]["nodes"]
    return next((node["metadata"] for node in reversed(nodes) if "references" in node["metadata"]), {})


async def main() -> None:
    env = os.environ
    relay: dict[str, Any] = {"hostname": env["RELAY_HOST"], "port": int(env["RELAY_PORT"])}
    if "RELAY_USER" in env:
        relay |= {"username": env["RELAY_USER"], "password": env["RELAY_PASSWORD"], "start_tls": True}
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncClient(env["SERVER_URL"], env["ADMIN_KEY"]) as admin:
        bridge = Bridge(admin, env["ADDRESS"].lower(), relay, Path("state"), env.get("AGENT", "default"))
        if "DKIM_KEYS" in env:
            bridge.find_key = {f"{path.stem}.": path.read_bytes() for path in Path(env["DKIM_KEYS"]).glob("*.dns")}.get
        async with bridge.running(env.get("LISTEN_HOST", "127.0.0.1"), int(env["LISTEN_PORT"])) as port:
            log.info("Taking mail for %s on port %d.", bridge.address, port)
            await stop.wait()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    try:
        asyncio.run(main())
    except PutOff as error:
        sys.exit(str(error))
