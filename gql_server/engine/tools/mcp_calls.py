"""Takes one MCP call to its result: through the rounds in which its server wants input, or as a task."""

import asyncio
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from mcp import Client, MCPError, types
from mcp.client import MCPMessage, SendNext
from mcp.shared.dispatcher import ProgressFnT

from gql_server.base.errors import ToolError
from gql_server.base.values import Json
from gql_server.engine.tools.asking import ASKER, AnswerRequired, UserAnswer
from gql_server.engine.tools.mcp_listings import list_tools
from gql_server.engine.tools.mcp_questions import NOBODY_TO_ASK, elicit_result, question_for

_MOST_QUESTIONS = 20
# Between two rounds in which the server asks for nothing.
_PAUSE_SECONDS = 0.25
_CANCEL_SECONDS = 1
# Where `with_tasks` puts a task's id, in the `_meta` of an empty result.
_TASK_KEY = "gql-server/task"


@dataclass(slots=True)
class _Continuation:
    """What is stored of a call while its run is parked."""

    # The server's `requestState`.
    state: str | None = None
    # This round's questions that have no answer yet, as [key, question]. A link that must be opened first has no key.
    unanswered: list[list[Json]] = field(default_factory=list)
    # This round's answers, by their keys.
    responses: dict[str, Json] = field(default_factory=dict)
    # Those of all rounds, as [question, answer].
    answered: list[list[Json]] = field(default_factory=list)


class McpCall:
    def __init__(
        self, client: Client, server: str, name: str, arguments: dict[str, Json], meta: Json, on_progress: ProgressFnT
    ) -> None:
        self._client = client
        self._server = server
        self._name = name
        self._arguments = arguments
        self._meta = meta
        self._on_progress = on_progress
        self._so_far = _Continuation()
        # The answers from before the call began anew. Each serves once more, if the server asks the same again.
        self._reusable: list[list[Json]] = []

    async def in_rounds(self) -> types.CallToolResult:
        """Raises `AnswerRequired` when the server has ended a round with a question."""
        if (asker := ASKER.get()) and asker.resumed:
            self._so_far = _Continuation(**asker.resumed[0])
            self._take(asker.resumed[1])
        may_begin_anew = self._so_far.state is not None
        while True:
            self._ask_what_is_unanswered()
            try:
                result = await self._send_round()
            except MCPError as error:
                if error.code == types.URL_ELICITATION_REQUIRED:
                    links = types.ElicitationRequiredErrorData.model_validate(error.data).elicitations
                    if not links:
                        raise
                    self._begin_round(None, [[None, question_for(self._server, link)] for link in links])
                elif may_begin_anew and error.code == types.INVALID_PARAMS and "requestState" in error.message:
                    # The state has expired, or only the process that gave it can read it. No tool has run.
                    self._reusable, self._so_far = self._so_far.answered, _Continuation()
                else:
                    raise
            else:
                if isinstance(result, types.CallToolResult):
                    return result
                asked = (result.input_requests or {}).items()
                self._begin_round(result.request_state, [[key, self._question(request)] for key, request in asked])
                if not asked:
                    await asyncio.sleep(_PAUSE_SECONDS)
            may_begin_anew = False

    async def as_task(self) -> types.CallToolResult:
        """MCP 2025-11-25's way to make a long call. The client must have the middleware `with_tasks`."""
        session = self._client.session
        params = types.CallToolRequestParams(
            name=self._name, arguments=self._arguments, task=types.TaskMetadata(), _meta=self._meta
        )
        begun = await session.send_request(types.CallToolRequest(params=params), types.CallToolResult)
        if not (id := (begun.meta or {}).get(_TASK_KEY)):
            return begun
        try:
            # The server answers this when the task has ended, and asks its questions meanwhile.
            request = types.GetTaskPayloadRequest(params=types.GetTaskPayloadRequestParams(task_id=id))
            return await session.send_request(request, types.CallToolResult)
        except asyncio.CancelledError:
            with suppress(MCPError):
                cancel = types.CancelTaskRequest(params=types.CancelTaskRequestParams(task_id=id))
                await session.send_request(cancel, types.CancelTaskResult, _CANCEL_SECONDS)
            raise

    async def _send_round(self, *, is_relisted: bool = False) -> types.CallToolResult | types.InputRequiredResult:
        responses = {key: elicit_result(UserAnswer(**answer)) for key, answer in self._so_far.responses.items()}
        try:
            return await self._client.session.call_tool(
                self._name,
                self._arguments,
                progress_callback=self._on_progress,
                input_responses=dict(responses) or None,
                request_state=self._so_far.state,
                meta=self._meta,
                allow_input_required=True,
            )
        except MCPError as error:
            if is_relisted or error.code != types.HEADER_MISMATCH:
                raise
        # The tool's schema, which says what goes into headers, has changed. The server has not run it.
        await list_tools(self._client)
        return await self._send_round(is_relisted=True)

    def _question(self, request: types.InputRequest) -> dict[str, Json]:
        if not isinstance(request, types.ElicitRequest):
            raise ToolError(f"The tool needs {request.method}, which is not offered to tool servers.")
        return question_for(self._server, request.params)

    def _begin_round(self, state: str | None, questions: list[list[Json]]) -> None:
        self._so_far = _Continuation(state, questions, {}, self._so_far.answered)

    def _ask_what_is_unanswered(self) -> None:
        """One question at a time, so that a call has one interrupt."""
        while self._so_far.unanswered:
            _, question = self._so_far.unanswered[0]
            if known := next((pair for pair in self._reusable if pair[0] == question), None):
                self._reusable.remove(known)
                self._take(UserAnswer(**known[1]))
            elif len(self._so_far.answered) >= _MOST_QUESTIONS:
                raise ToolError(f"The tool asked more than {_MOST_QUESTIONS} questions in one call.")
            elif ASKER.get():
                raise AnswerRequired(question, asdict(self._so_far))
            else:
                raise ToolError(NOBODY_TO_ASK)

    def _take(self, answer: UserAnswer) -> None:
        key, question = self._so_far.unanswered.pop(0)
        self._so_far.answered.append([question, asdict(answer)])
        if key is not None:
            self._so_far.responses[key] = asdict(answer)
        elif answer.action != "accept":
            raise ToolError("The user did not open the link that the tool needs, so the call was not made.")


async def with_tasks(message: MCPMessage[Any], call_next: SendNext) -> dict[str, Json]:
    """Middleware that gets the start of a task past the SDK, which takes only a tool's result in its place."""
    result = await call_next(message)
    if message.method == "tools/call" and "content" not in result and isinstance(task := result.get("task"), dict):
        return {"content": [], "_meta": {_TASK_KEY: task.get("taskId")}}
    return result
