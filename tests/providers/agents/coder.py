"""A coding agent, written with ACP's official SDK. The first word of the message says what it does."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import acp
from acp import schema


def block(text):
    return schema.TextContentBlock(text=text)


class Coder:
    model = "default"

    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        return schema.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, **_):
        choices = [schema.SessionConfigSelectOption(value=name, name=name) for name in ("default", "small")]
        option = schema.SessionConfigOptionSelect(
            type="select", id="m", name="Model", category="model", current_value="default", options=choices
        )
        return schema.NewSessionResponse(session_id="s", config_options=[option])

    async def set_config_option(self, config_id, value, **_):
        self.model = value
        return schema.SetSessionConfigOptionResponse(config_options=[])

    async def cancel(self, **_):
        pass

    async def prompt(self, prompt, **_):
        self.blocks = [block.text for block in prompt]
        await self.send(schema.UserMessageChunk(content=block(self.blocks[-1])))
        await getattr(self, self.blocks[-1].split()[0].lower())()
        usage = schema.Usage(total_tokens=12, input_tokens=9, output_tokens=3)
        return schema.PromptResponse(stop_reason="end_turn", usage=usage)

    async def send(self, update):
        await self.client.session_update("s", update)

    async def say(self, text):
        await self.send(schema.AgentMessageChunk(content=block(text)))

    async def start(self, call_id, title, **fields):
        await self.send(schema.ToolCallStart(tool_call_id=call_id, title=title, **fields))

    async def progress(self, call_id, **fields):
        await self.send(schema.ToolCallProgress(tool_call_id=call_id, **fields))

    async def describe(self):
        about = {"cwd": str(Path.cwd()), "prompt": self.blocks, "model": self.model, "variables": sorted(os.environ)}
        await self.say(json.dumps(about))

    async def work(self):
        await self.send(schema.AgentThoughtChunk(content=block("Hm.")))
        await self.start("read", "Read a.py", kind="read", raw_input={"path": "a.py"})
        await self.progress("read", status="completed", content=[schema.ContentToolCallContent(content=block("x = 1"))])

        await self.start("whole", "Terminal", kind="execute", status="pending")
        await self.progress("whole", raw_input={"command": ["make", "a b"]})
        await self.progress(
            "whole", status="in_progress", content=[schema.ContentToolCallContent(content=block("one\n"))]
        )
        await self.progress("whole", status="failed", raw_output={"output": "one\ntwo\n", "exit_code": 2})

        await self.start("meta", "ls", kind="execute", status="in_progress")
        await self.progress("meta", field_meta={"terminal_output": {"data": "a.py\n"}})
        await self.progress("meta", status="completed", field_meta={"terminal_exit": {"exit_code": 0}})

        line = "echo out; echo err >&2; exit 3"
        await self.start("ours", line, kind="execute", status="in_progress")
        terminal = await self.client.create_terminal(session_id="s", command=line, output_byte_limit=4)
        ids = {"session_id": "s", "terminal_id": terminal.terminal_id}
        await self.progress("ours", content=[schema.TerminalToolCallContent(terminal_id=terminal.terminal_id)])
        await self.client.wait_for_terminal_exit(**ids)
        seen = await self.client.terminal_output(**ids)
        await self.client.release_terminal(**ids)
        await self.progress("ours", status="failed", raw_output=seen.output)
        await self.say(f"Saw {seen.output!r} and {seen.exit_status.exit_code}.")

    async def leave(self):
        try:
            await self.client.create_terminal(session_id="s", command="pwd", cwd=str(Path.cwd().parent))
        except acp.RequestError:
            await self.say("Refused.")

    async def deploy(self):
        Path("pids").write_text(str(os.getpid()))
        await self.start("d", "Deploy", kind="execute", raw_input={"command": "make deploy"})
        kinds = ("allow_always", "allow_once", "reject_once")
        options = [schema.PermissionOption(option_id=kind, name=kind, kind=kind) for kind in kinds]
        answer = await self.client.request_permission(
            session_id="s", tool_call=schema.ToolCallUpdate(tool_call_id="d"), options=options
        )
        allowed = answer.outcome.option_id.startswith("allow")
        await self.progress("d", status="completed" if allowed else "failed", raw_output="deployed" * allowed)
        await self.say(answer.outcome.option_id)

    async def spread(self):
        """Leaves a child, a daemon that ignores SIGTERM, and a terminal."""
        child = subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL)
        daemon = subprocess.check_output(
            "trap '' TERM; sleep 600 >/dev/null & echo $!", shell=True, start_new_session=True
        )
        await self.client.create_terminal(session_id="s", command="echo $$ > terminal; exec sleep 600")
        while not (Path("terminal").exists() and Path("terminal").read_text()):
            await asyncio.sleep(0.01)
        Path("pids").write_text(f"{os.getpid()} {child.pid} {int(daemon)} {Path('terminal').read_text()}")
        await self.say("Spread.")
        await asyncio.Future()

    def __getattr__(self, name):
        if name == "continue":
            return self.describe
        raise AttributeError(name)

    async def crash(self):
        os._exit(7)

    async def login(self):
        raise acp.RequestError.auth_required()


asyncio.run(acp.run_agent(Coder()))
