"""examples/email: its page, run from an install, and mail as real programs send it."""

import asyncio
import email.policy
import importlib
import re
import shutil
import socket
import subprocess
from datetime import UTC, datetime
from signal import SIGKILL, SIGTERM
from types import SimpleNamespace

import dns.message
import dns.rcode
import dns.resolver
import dns.rrset
import pytest

from gql_server.testing.waiting import eventually
from tests.support.installs import PINNED, ROOT, UV, run
from tests.support.processes import environment, run_command

SOURCE = ROOT / "examples/email"
SHOP = "help@shop.example"


@pytest.fixture
def mails(monkeypatch):
    monkeypatch.syspath_prepend(SOURCE)
    return importlib.import_module("mails")


def parse(raw):
    return email.message_from_bytes(raw, policy=email.policy.default)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_the_page_runs_from_an_install_and_through_restarts(stack, installed, tmp_path):
    left_by_a_try = [line.strip("/") for line in (SOURCE / ".gitignore").read_text().split()]
    folder = shutil.copytree(SOURCE, tmp_path / "email", ignore=shutil.ignore_patterns(*left_by_a_try))
    ports = {usual: free_port() for usual in ("8000", "1025", "2525")}
    page = re.sub("|".join(ports), lambda usual: ports[usual[0]], (ROOT / "docs/email-example.md").read_text())
    packages, settings, programs, third, write, tests = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    assert packages == "pip install -r requirements.txt\n"
    # Beside the install, which other tests share.
    added = tmp_path / "packages"
    run(
        UV,
        "pip",
        "install",
        "--python",
        installed / "python",
        "--target",
        added,
        PINNED,
        "-r",
        folder / "requirements.txt",
    )
    path = f"{installed}:{added}/bin:{environment()['PATH']}"
    env = environment({"PATH": path, "PYTHONPATH": added, "NO_PROXY": "127.0.0.1"})

    async def shell(script):
        return await run_command("-ec", script, command="sh", cwd=folder, env=env, timeout=400)

    async def succeeds(script):
        done = await shell(script)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    async def stop(process, number=SIGTERM):
        process.send_signal(number)
        return await asyncio.to_thread(process.wait)

    async def start(line, name, ready=""):
        log = tmp_path / f"{name}.log"
        with log.open("w") as output:
            command = ["sh", "-ec", f". ./settings.sh; exec {line}"]
            process = subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output)
        stack.callback(lambda: print(log.read_text()))
        stack.push_async_callback(stop, process)
        await eventually(lambda: ready in log.read_text(), 120)
        return process

    async def replies_up_to(text):
        await eventually(lambda: text in (tmp_path / "relay.log").read_text(), 120)
        return re.findall(r"^Subject: Re: (.*)", (tmp_path / "relay.log").read_text(), re.MULTILINE)

    await succeeds(settings)
    serve, relay = programs.splitlines()
    set_budget, run_bridge = third.strip().rsplit("\n", 1)
    await start(relay, "relay")
    server = await start(serve, "server", "ready at")
    refused = await shell(f". ./settings.sh; {run_bridge}")
    assert (refused.returncode, refused.stderr.partition(",")[0]) == (1, "The tenant has no budget")
    await succeeds(f". ./settings.sh; {set_budget}")
    bridge = await start(run_bridge, "bridge", "Taking mail")
    await succeeds(f". ./settings.sh; {write}")
    assert await replies_up_to("It does not ring.") == ["My bell"]

    assert await stop(server) == 0
    await start(serve, "second-server", "ready at")
    await succeeds('. ./settings.sh; python write_as_ada.py Second "After the server."')
    assert await replies_up_to("After the server.") == ["My bell", "Second"]

    assert await stop(bridge) == 0
    await stop(await start(run_bridge, "second-bridge", "Taking mail"), SIGKILL)
    await start(run_bridge, "third-bridge", "Taking mail")
    await succeeds('. ./settings.sh; python write_as_ada.py Third "After the bridge."')
    assert await replies_up_to("After the bridge.") == ["My bell", "Second", "Third"]

    assert " 8 passed" in await succeeds(tests)


@pytest.mark.parametrize(
    ("kind", "body", "text"),
    [
        ("text/plain", "Größe".encode(), "Größe"),
        ("text/plain; charset=iso-8859-1", "“5 €”".encode("cp1252"), "“5 €”"),
        ("text/plain; charset=gb2312", "朱镕基".encode("gbk"), "朱镕基"),
        ("text/plain; charset=ks_c_5601-1987", "똠방".encode("cp949"), "똠방"),
        ("text/plain; charset=ISO-2022-JP", "自転車".encode("iso2022_jp"), "自転車"),
        ("text/plain; charset=windows-874", "ไทย".encode("cp874"), "ไทย"),
        ("text/plain; charset=unknown-8bit", b"a\0b\r\nc", "ab\nc"),
        ("text/html", b"<head><style>p{}</style></head><p>a_b &amp; c</p><div>d<img src=cid:1></div>", "a_b & c\n\nd"),
    ],
)
def test_a_body_reads_cleanly(mails, kind, body, text):
    assert mails.read(parse(f"Content-Type: {kind}\r\n\r\n".encode() + body)) == (text, [])


def test_files_are_found_wherever_they_lie(mails):
    raw = (
        "Content-Type: multipart/alternative; boundary=a\n\n--a\n\nSee these.\n"
        "--a\nContent-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/html\n\n<p>See these.</p>\n"
        '--b\nContent-Type: application/pdf; name="=?utf-8?q?gr=C3=B6=C3=9Fe.pdf?="\n\n%PDF\n'
        "--b\nContent-Type: message/rfc822\n\nSubject: Old\n\nHi\n--b--\n--a--\n"
    )
    files = [("größe.pdf", "application/pdf", b"%PDF"), ("mail.eml", "message/rfc822", b"Subject: Old\n\nHi")]
    assert mails.read(parse(raw.encode())) == ("See these.", files)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("plain", f"Yes.\n\nNo.\n\nOn Mon, 6 Jan 2025 at 10:00, The Shop <\n{SHOP}> wrote:\n\n> Red?\n>\n"),
        ("plain", f"Yes.\n\nNo.\nOn Mon, 6 Jan 2025 at 10:00, <{SHOP}>\nwrote:\n\n> Red?\n"),
        ("plain", f"Am 06.01.25 um 10:00 schrieb {SHOP}:\n> Red?\nYes.\n\n> Large?\nNo."),
        ("plain", f"Yes.\n\nNo.\n\n> Le 6 janv. 2025, {SHOP} a écrit :\n> \n> Red?"),
        ("plain", f"Yes.\n\nNo.\n{'_' * 32}\nFrom: {SHOP} <{SHOP}>\nSent: Monday\nTo: Ada\n\nRed?"),
        ("plain", f"Yes.\n\nNo.\n\n-----Ursprüngliche Nachricht-----\nVon: {SHOP}\nGesendet: Montag\n\nRed?"),
        ("html", f"<p>Yes.</p><p>No.</p><hr><div><b>From:</b> {SHOP}<br><b>Sent:</b> Monday</div><p>Red?</p>"),
        (
            "html",
            f'<p>Yes.</p><p>No.</p><div>On Monday &lt;<a href="mailto:{SHOP}">{SHOP}</a>&gt; wrote:<br></div>'
            "<blockquote>Red?</blockquote>",
        ),
    ],
)
def test_quoted_history_goes_and_answers_stay(mails, kind, body):
    text, _ = mails.read(parse(f"Content-Type: text/{kind}; charset=utf-8\n\n{body}".encode()))
    assert mails.without_history(text, SHOP) == "Yes.\n\nNo."


def test_what_only_looks_like_history_stays(mails):
    text = f"From: Berlin\nTo: Paris\nDate: Monday\n\nI wrote this to {SHOP}:\nTwo seats."
    assert mails.without_history(text, SHOP) == text


@pytest.mark.parametrize(
    "text", ["a\r\nBcc: eve@x", "a\u2028Bcc: eve@x", "=?utf-8?q?a=0D=0ABcc:_eve@x?=", "<=?utf-8?q?=0ABcc:eve@x?=>"]
)
def test_no_text_becomes_a_header(mails, text):
    long_id = f"<{'x' * 100}@customer.example>"
    thread = {"subject": text, "references": f"{text} {long_id}"}
    reply = SimpleNamespace(id="1", parts=[], created_at=datetime.now(UTC), citations=[])
    raw = mails.write(reply, [(text, "text/plain", b"x")], thread, SHOP, "ada@customer.example").as_bytes()
    assert [part.defects for part in parse(raw).walk() if "Bcc" in part or part.defects] == []
    assert f"\nIn-Reply-To: {long_id}\r\n".encode() in raw


def test_a_subject_of_encoded_words_is_decoded(mails):
    mail = parse(b"Subject: =?iso-8859-1?q?Gr=F6=DFe?=\n =?utf-8?b?IOKCrA==?=\nMessage-Id:\n <1@x>\n\n")
    assert mails.thread_of(mail, mail["Subject"]) == {"subject": "Größe €", "references": "<1@x>"}


async def test_a_key_comes_from_dns_whose_failure_is_no_refusal(mails, stack, monkeypatch):
    class NameServer(asyncio.DatagramProtocol):
        def datagram_received(self, data, address):
            answer = dns.message.make_response(dns.message.from_wire(data))
            name = answer.question[0].name
            if name.labels[0] == b"known":
                answer.answer.append(dns.rrset.from_text(name, 60, "IN", "TXT", '"p=ab" "cd"'))
            else:
                answer.set_rcode(dns.rcode.from_text(name.labels[0].decode()))
            transport.sendto(answer.to_wire(), address)

    transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(NameServer, ("127.0.0.1", 0))
    stack.callback(transport.close)
    resolver = dns.resolver.Resolver(configure=False)
    resolver.port = transport.get_extra_info("sockname")[1]
    resolver.nameservers = ["127.0.0.1"]
    monkeypatch.setattr(dns.resolver, "default_resolver", resolver)
    key_from_dns = importlib.import_module("trust").key_from_dns
    assert await asyncio.to_thread(key_from_dns, "known.example.") == b"p=abcd"
    assert await asyncio.to_thread(key_from_dns, "nxdomain.example.") is None
    with pytest.raises(dns.resolver.NoNameservers):
        await asyncio.to_thread(key_from_dns, "servfail.example.")
