"""Decides whether a model's answer lets the run go on, ends it well, or fails it."""

import asyncio

from gql_server.base.config import Runs
from gql_server.base.errors import RunFailure
from gql_server.base.values import Json, storable_json
from gql_server.catalog.agents.output_schemas import parse_output
from gql_server.catalog.agents.rows import Agent
from gql_server.conversations.sessions.parts import Part, ReasoningPart, TextPart, ToolCallPart, is_script, joined_text
from gql_server.engine.providers.interface import HistoryMessage
from gql_server.engine.providers.stored_messages import text_message, user_message
from gql_server.engine.worker.reply import Reply

_MOST_CUT_CALLS = 3
_RAISE_THE_LIMIT = "Raise max_tokens in the agent's configuration, or ask for less."
_CUT_CALL = "This call was not made: its arguments were cut off at the token limit. Make it shorter, or split it up."


def _is_output(part: Part) -> bool:
    return bool(part.text) if isinstance(part, TextPart) else not (isinstance(part, ReasoningPart) or is_script(part))


class AnswerChecks:
    def __init__(self, config: Runs, agent: Agent, reply: Reply, *, counts_steps: bool) -> None:
        # The final answer's value, if the agent has an output schema.
        self.output: Json = None
        # For the next prompt: an answer that did not fit the schema, and what was wrong with it.
        self.correction: list[HistoryMessage] = []
        self._config = config
        self._schema = agent.output_schema
        self._reply = reply
        self._counts_steps = counts_steps
        self._cut_calls = 0
        self._misfits = 0

    def check_step(self, *, was_cut: bool) -> None:
        """Fails the run at its limit of steps or cut calls. It follows each step that asked for tool calls."""
        reply, limit = self._reply, self._config.steps
        self.correction = []
        last = reply.parts[-1] if was_cut and reply.parts else None
        if isinstance(last, ToolCallPart) and not (isinstance(last.arguments, dict) and last.arguments):
            last.finish("FAILED", _CUT_CALL)
            reply.mark_changed(last)
            self._cut_calls += 1
        else:
            self._cut_calls = 0
        if self._cut_calls >= _MOST_CUT_CALLS:
            cause = f"The model reached its token limit inside a tool call, {_MOST_CUT_CALLS} times in a row."
            raise RunFailure("TOKEN_LIMIT", f"{cause} {_RAISE_THE_LIMIT}")
        # A multiple, so that `retryRun` grants as many again.
        if self._counts_steps and reply.finished_steps % limit == 0:
            raise RunFailure("STEP_LIMIT", f"The model was still calling tools after {limit} steps (runs.steps).")

    async def accept_final(self, *, was_cut: bool) -> bool:
        """Checks the final answer. False if it was withdrawn and is to be asked for again. Raises `RunFailure`."""
        reply = self._reply
        answer = [part for part in reply.parts if part.step == reply.finished_steps and not is_script(part)]
        text = joined_text(answer)
        if was_cut and not text.strip():
            raise RunFailure("TOKEN_LIMIT", f"The model reached its token limit before it replied. {_RAISE_THE_LIMIT}")
        if not any(map(_is_output, reply.parts)):
            raise RunFailure("EMPTY_REPLY", "The model ended without a reply.")
        if self._schema is None:
            return True
        try:
            self.output = storable_json(await asyncio.to_thread(parse_output, self._schema, text))
        except ValueError as fault:
            self._refuse_or_correct(text, str(fault), was_cut=was_cut)
            await reply.withdraw_parts(answer[0].position if answer else len(reply.parts))
            return False
        return True

    def _refuse_or_correct(self, text: str, fault: str, *, was_cut: bool) -> None:
        if was_cut:
            raise RunFailure("TOKEN_LIMIT", f"The model reached its token limit inside its JSON. {_RAISE_THE_LIMIT}")
        self._misfits += 1
        if self._misfits >= self._config.output_attempts:
            tries = f"{self._misfits} tries (runs.output_attempts)"
            raise RunFailure("OUTPUT_INVALID", f"After {tries}, the reply still does not fit outputSchema: {fault}.")
        misfit = text_message("misfit", "ASSISTANT", text)
        advice = f"That answer does not fit the schema: {fault}. Answer again, with the JSON alone."
        self.correction = [misfit, user_message("correction", advice)]
