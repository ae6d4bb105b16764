"""The bridge between a real server and a real SMTP relay. Run it with `pytest`."""

import asyncio
import base64
import email.policy
import smtplib
from email.message import EmailMessage

import dkim
import pytest
from aiosmtpd.smtp import SMTP
from bridge import CANNOT_ASK, MAILS_PER_HOUR, Bridge, PutOff
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from gql_server import ToolFile
from gql_server.client import AsyncClient
from gql_server.testing import ToolCall

pytestmark = pytest.mark.anyio

SHOP, ADA = "help@shop.example", "ada@customer.example"
KEY = rsa.generate_private_key(65537, 2048)
PRIVATE_KEY = KEY.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
RECORD = b"p=" + base64.b64encode(KEY.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))


def mail(text="Hello", attachment=None, *, domain=b"customer.example", length=False, **headers):
    message = EmailMessage(email.policy.SMTP)
    usual = {"From": f"Ada <{ADA}>", "To": SHOP, "Subject": "My bell", "Date": "Mon, 06 Jan 2025 10:00:00 +0000"}
    for name, value in (usual | {"Message_ID": "<1@customer.example>"} | headers).items():
        message[name.replace("_", "-")] = value
    message.set_content(text)
    if attachment:
        message.add_attachment(attachment, filename="größe.txt")
    return dkim.sign(message.as_bytes(), b"test", domain, PRIVATE_KEY, length=length) + message.as_bytes()


async def post(port, raw, sender=ADA, to=SHOP):
    """Gives the bridge's status code."""

    def send():
        with smtplib.SMTP("127.0.0.1", port, "customer.example") as bridge:
            bridge.sendmail(sender, [to], raw)

    try:
        await asyncio.to_thread(send)
    except smtplib.SMTPRecipientsRefused as error:
        return error.recipients[to][0]
    except smtplib.SMTPDataError as error:
        return error.smtp_code
    return 250


class Relay:
    """Notes each mail that it is offered, and takes it unless a refusal is queued."""

    def __init__(self):
        self.offered = asyncio.Queue()
        self.refusals = []

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.offered.put_nowait(message)
        assert envelope.rcpt_tos == [message["To"]]
        return self.refusals.pop(0) if self.refusals else "250 OK"

    async def next(self):
        return await asyncio.wait_for(self.offered.get(), 60)

    async def next_text(self):
        return (await self.next()).get_content().strip()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def relay():
    return Relay()


async def set_budget(admin, tokens):
    query = "mutation($tokens: Float) { setBudget(input: {wholeTenant: true, tokens: $tokens}) { __typename } }"
    await admin.execute(query, {"tokens": tokens})


@pytest.fixture
async def bridge(gql_server, relay, tmp_path):
    admin = gql_server.async_client("bridge", role="ADMIN")
    await set_budget(admin, 1_000_000)
    loop = asyncio.get_running_loop()
    async with await loop.create_server(lambda: SMTP(relay, hostname="relay"), "127.0.0.1", 0) as listener:
        to_relay = {"hostname": "127.0.0.1", "port": listener.sockets[0].getsockname()[1]}
        yield Bridge(admin, SHOP, to_relay, tmp_path, find_key=lambda name: RECORD, pause_seconds=0.05)


async def sessions(bridge):
    return (await bridge.admin.execute("{ sessions { nodes { id owner messageCount } } }"))["sessions"]["nodes"]


def label() -> ToolFile:
    """Makes a return label."""
    return ToolFile("label.txt", b"To the shop")


@pytest.mark.gql_server(tools=[label])
async def test_a_thread_with_files_an_agent_and_staff(gql_server, gql_model, bridge, relay):
    gql_server.create_agent("shop", tools=["label"])
    bridge.agent = "shop"
    gql_model.reply(ToolCall("label"))
    gql_model.reply("Schade! Send it back.")
    async with bridge.running("127.0.0.1", 0) as port:
        assert await post(port, mail("It is too big.", "Twelve cm", Reply_To="eve@other.example")) == 250
        reply = await relay.next()
        assert (reply["To"], reply["Subject"], reply["In-Reply-To"]) == (ADA, "Re: My bell", "<1@customer.example>")
        assert reply.get_body().get_content().strip() == "Schade! Send it back."
        assert [(a.get_filename(), a.get_content()) for a in reply.iter_attachments()] == [("label.txt", "To the shop")]
        for text in ("Subject: My bell\n\nIt is too big.", "größe.txt", "Twelve cm"):
            assert text in gql_model.requests[0].turns[-1][1]

        answer = f"Thanks.\n\nOn Monday, <{SHOP}> wrote:\n> Schade! Send it back."
        await post(port, mail(answer, Message_ID="<2@customer.example>", In_Reply_To=reply["Message-ID"]))
        assert await relay.next_text() == "Reply to: Thanks."

        [session] = await sessions(bridge)
        assert session["owner"] == f"email:{ADA}"
        await gql_server.async_client("sam", role="STAFF").execute(
            'mutation($id: ID!) { appendMessage(input: {sessionId: $id, role: ASSISTANT, content: "Sam here."}) '
            "{ message { id } } }",
            {"id": session["id"]},
        )
        from_sam = await relay.next()
        assert from_sam.get_content().strip() == "Sam here."
        assert from_sam["References"].split() == [reply["Message-ID"], "<2@customer.example>"]


async def test_forged_and_automatic_mail_reaches_no_session(bridge):
    for_eve = mail(To="eve@other.example")
    forged = {
        "unsigned": b"From:" + mail().split(b"\nFrom:")[1],
        "signed by another domain": mail(domain=b"other.example"),
        "another From": mail(From="eve@customer.example").replace(b"From: eve", b"From: ada"),
        "a second From": f"From: {ADA}\r\n".encode() + mail(From="eve@customer.example"),
        "two authors": mail(From=f"{ADA}, eve@customer.example"),
        "another body": mail().replace(b"Hello", b"Refund"),
        "a longer body": mail(length=True) + b"Refund\r\n",
        "passed on": for_eve,
        "passed on with our address": f"To: {SHOP}\r\nCc: {SHOP}\r\n".encode() + for_eve,
        "a broken signature": mail().replace(b"bh=", b"bh"),
    }
    async with bridge.running("127.0.0.1", 0) as port:
        assert {name: await post(port, raw) for name, raw in forged.items()} == dict.fromkeys(forged, 550)
        assert await post(port, mail(), to="eve@other.example") == 550
        assert await post(port, mail(), sender="") == 250
        for header in ({"Auto_Submitted": "auto-replied"}, {"Precedence": "bulk"}, {"List_Id": "<news.example>"}):
            assert await post(port, mail(**header)) == 250
    assert await sessions(bridge) == []


async def test_each_mail_and_reply_passes_once_through_failures(gql_server, bridge, relay, tmp_path):
    first, admin = mail("One", "A file"), bridge.admin
    relay.refusals = ["451 Busy"]
    async with bridge.running("127.0.0.1", 0) as port:
        assert await post(port, first) == 250
        assert (await relay.next())["Message-ID"] == (await relay.next())["Message-ID"]

    [session] = await sessions(bridge)
    ada = admin.on_behalf_of(session["owner"])
    await ada.ask("While it was down", session_id=session["id"], channel="email")
    async with bridge.running("127.0.0.1", 0) as port:
        assert await relay.next_text() == "Reply to: While it was down"
        assert await post(port, b"Received: by another way\r\n" + first) == 250
        async with AsyncClient(gql_server.url, "gqs_revoked") as bridge.admin:
            assert await post(port, mail("Two")) == 451
        bridge.admin = admin
        relay.refusals = ["554 Spam"]
        assert [await post(port, mail(text)) for text in ("Two", "Three")] == [250, 250]
        assert [await relay.next_text(), await relay.next_text()] == ["Reply to: Two", "Reply to: Three"]
    assert [b"Reply to: Two" in path.read_bytes() for path in tmp_path.glob("*.eml")] == [True]
    assert (await sessions(bridge))[0]["messageCount"] == 8


async def test_only_what_the_owner_is_shown_is_mailed_and_only_to_them(gql_server, gql_model, bridge, relay):
    members = [gql_server.create_agent("front"), gql_server.create_agent("back")]
    await bridge.admin.execute(
        "mutation($input: CreateTeamInput!) { createTeam(input: $input) { team { id } } }",
        {"input": {"handle": "shop", "name": "Shop", "leaderId": members[0], "memberIds": members}},
    )
    bridge.agent = "front"
    async with bridge.running("127.0.0.1", 0) as port:
        await gql_server.async_client("eve").ask("Buy pills", channel="email", sender=ADA)
        gql_model.reply("One moment. [@back: she complains a lot]")
        await post(port, mail())
        assert await relay.next_text() == "One moment. [@back]"
        assert (await relay.next())["In-Reply-To"] == "<1@customer.example>"


async def test_a_robot_that_answers_each_reply_is_stopped(bridge):
    async with bridge.running("127.0.0.1", 0) as port:
        codes = [await post(port, mail(f"Ticket {number}")) for number in range(MAILS_PER_HOUR + 1)]
    assert codes == [250] * MAILS_PER_HOUR + [550]


async def test_no_mail_is_taken_without_a_budget(bridge):
    async with bridge.running("127.0.0.1", 0) as port:
        await set_budget(bridge.admin, None)
        await bridge.admin.execute("mutation { setBudget(input: {tokens: 1000}) { __typename } }")
        assert await post(port, mail()) == 451
    assert await sessions(bridge) == []
    with pytest.raises(PutOff):
        async with bridge.running("127.0.0.1", 0):
            pass


async def test_mail_whose_run_fails_is_put_off_and_answered_when_it_comes_again(gql_model, bridge, relay):
    first, second = mail("One"), mail("Two")
    await set_budget(bridge.admin, 1)
    async with bridge.running("127.0.0.1", 0) as port:
        assert [await post(port, raw) for raw in (first, first, second)] == [451] * 3
        await set_budget(bridge.admin, 1_000_000)
        assert [await post(port, raw) for raw in (first, second, second)] == [250] * 3
        assert (await relay.next_text()).endswith("Two")
    [request] = gql_model.requests
    assert "One" in str(request.turns)


@pytest.mark.gql_server(tools=[label])
async def test_a_run_goes_on_without_what_a_mail_cannot_give(gql_server, gql_model, bridge, relay):
    gql_server.create_agent("shop", tools=["ask_user", "label"], approvalTools=["label"])
    bridge.agent = "shop"
    for _ in ("in a chat", "by mail"):
        gql_model.reply("Let me see.", ToolCall("ask_user", {"question": "Which bell?"}), ToolCall("label"))
    gql_model.reply("Which bell is it?")
    await gql_server.async_client("eve").ask("Hello", agent="shop")
    async with bridge.running("127.0.0.1", 0) as port:
        await post(port, mail())
        reply = await relay.next()
    assert reply.get_content().split("\r\n") == ["Let me see.", "", "Which bell is it?", ""]
    assert [CANNOT_ASK in text for role, text in gql_model.requests[-1].turns if role == "tool"] == [True, True]
    waiting = await bridge.admin.execute("{ interrupts(status: PENDING) { nodes { run { session { owner } } } } }")
    assert [node["run"]["session"]["owner"] for node in waiting["interrupts"]["nodes"]] == ["eve", "eve"]
