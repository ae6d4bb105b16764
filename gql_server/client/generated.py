"""Generated from operations.graphql and the schema by `make schema`. Do not edit."""

from datetime import datetime
from typing import Annotated, Any, Literal, Required, TypedDict

from pydantic import Field

from gql_server.client.model import Model, Other


class Agent(Model):
    """A model with instructions and tools, which answers messages."""

    id: str
    """A UUID, unique in its tenant across all types."""
    handle: str
    """Unique in its tenant, case-insensitive; what `@handle` addresses."""
    name: str
    """Its name for display."""


class File(Model):
    """Made by POST /files, with a multipart field `file`. The answer is 201 and {id, name, mediaType, size}."""

    id: str
    """A UUID, unique in its tenant across all types."""
    name: str
    """The name that it was uploaded with, without any folders."""
    media_type: str
    """Such as image/png. It follows the name's suffix, or else what the upload declared."""
    size: int
    """Its length in bytes."""
    url: str
    """Signed and short-lived, so that an <img> can load it. Relative to the server unless its public URL is set."""


class Citation(Model):
    """A passage that the reply cites, as [marker] in its text."""

    marker: int
    """The number between the brackets."""
    title: str
    """The title of the passage's document."""
    source: str | None
    """The source of that document, such as a URL or a path."""
    page: int | None
    """The page that the passage is on, if the document has pages."""
    text: str
    """The passage, as the model was shown it."""


class TextPart(Model):
    """What was said."""

    typename: Literal["TextPart"] = Field(alias="__typename")
    id: str
    """Stays the same while the part grows; what a `MessageDelta` names."""
    text: str
    """The text so far. Deltas append to it."""


class FilePart(Model):
    """A file that was sent with the message, or one that a tool gave."""

    typename: Literal["FilePart"] = Field(alias="__typename")
    id: str
    """Stays the same while the part grows; what a `MessageDelta` names."""
    file: File
    """The file."""


ToolCallStatus = Literal["RUNNING", "AWAITING_INPUT", "PENDING", "SUCCEEDED", "FAILED", "DENIED", "ABORTED"]


class ToolCallPart(Model):
    """A call of a tool, with its result once there is one."""

    typename: Literal["ToolCallPart"] = Field(alias="__typename")
    id: str
    """Stays the same while the part grows; what a `MessageDelta` names."""
    name: str
    """The tool's name."""
    arguments: Any
    """What the tool is given. Null if hidden; see `Agent.visibleTools`."""
    status: ToolCallStatus | str
    """How far it has come."""
    result: Any
    """What the tool gave back, or its error. Null if hidden; see `Agent.visibleTools`."""


Role = Literal["SYSTEM", "USER", "ASSISTANT"]

MessageState = Literal["QUEUED", "DRAFT", "STREAMING", "COMPLETE", "ABORTED", "INVALID"]

FinishReason = Literal["STOP", "LENGTH"]


class MessageSession(Model):
    """One conversation: its messages, and the runs that answer them one at a time."""

    id: str
    """A UUID, unique in its tenant across all types."""
    owner: str
    """The subject of the user whose session it is. Empty if an admin without a subject made it."""


class MessageInReplyTo(Model):
    """What a user or an agent said. A session's messages form a tree, with one branch selected."""

    id: str
    """A UUID, unique in its tenant across all types."""
    metadata: Any
    """Your app's own data."""


class Message(Model):
    """What a user or an agent said. A session's messages form a tree, with one branch selected."""

    id: str
    """A UUID, unique in its tenant across all types."""
    role: Role | str
    """Who speaks."""
    state: MessageState | str
    """How far it has come."""
    revision: int
    """Grows by one with each change."""
    content: str
    """Its text parts, joined."""
    finish_reason: FinishReason | str | None
    """Why a model's reply ended. Null while it streams, and for other messages."""
    channel: str
    """A reply has the channel and sender of the user message that started its turn."""
    sender: str | None
    """Who wrote on that channel, such as a chat id or an address."""
    from_staff: bool
    """True for a reply that staff wrote, or an admin in their place."""
    is_team_message: bool
    """True when it answers another agent, or a message addressed to a team."""
    metadata: Any
    """Your app's own data."""
    created_at: datetime
    """When it was sent or begun."""
    session: MessageSession
    """The session that it belongs to."""
    in_reply_to: MessageInReplyTo | None
    """The message that this one answers."""
    agent: Agent | None
    """The agent that wrote it or, for a user message, the one addressed."""
    parts: list[Annotated[TextPart | FilePart | ToolCallPart | Other, Field(union_mode="left_to_right")]]
    """Its text, reasoning, tool calls, commands and files, in order."""
    citations: list[Citation]
    """The passages that a reply cites, in the order of their first use. A made-up marker has none."""


class RunError(Model):
    """The cause of a failure."""

    code: str
    """A stable name for the kind of cause. More may be added."""
    message: str
    """The cause, in words. A user gets only a plain sentence for the code."""


RunKind = Literal["TURN", "HANDOFF", "SUBAGENT"]

RunStatus = Literal["QUEUED", "RUNNING", "INTERRUPTED", "COMPLETED", "FAILED", "ABORTED"]


class RunMessages(Model):
    """One page of a list."""

    nodes: list[Message]
    """The page's items."""


class Run(Model):
    """One agent's work on one message. It ends once: completed, aborted, or failed with a cause."""

    id: str
    """A UUID, unique in its tenant across all types."""
    name: str
    """The name of its agent."""
    kind: RunKind | str
    """What started it."""
    status: RunStatus | str
    """How far it has come."""
    output: Any
    """The reply, parsed and checked against the agent's `outputSchema`."""
    started_at: datetime | None
    """When a worker first took it."""
    finished_at: datetime | None
    """When it ended."""
    error: RunError | None
    """Why it failed. A failure is never written as an assistant message."""
    last_error: RunError | None
    """Why the last attempt failed, while the run waits for its next."""
    messages: RunMessages
    """Its own transcript: the message that it answers, unless it is a hand-off, then its reply. A message that
    steered it lies between two replies."""


InterruptKind = Literal["APPROVAL", "QUESTION", "CLIENT_TOOL", "AUTHORIZATION"]


class Interrupt(Model):
    """Something that a run needs from a person or a client. The run is parked until it has it."""

    id: str
    """A UUID, unique in its tenant across all types."""
    kind: InterruptKind | str
    """What it asks for."""
    request: Any
    """What is being asked. If it is for staff, a user gets only the tool's name."""
    for_staff: bool
    """True if only staff can answer or cancel it. The session's owner sees that it waits."""
    expires_at: datetime | None
    """When the run goes on without an answer."""
    tool_call: ToolCallPart | None
    """The call that waits for it."""


class AgentMessageEvent(Model):
    """A message became complete."""

    cursor: str
    """Pass it as `after` to go on from here."""
    message: Message
    """The message, in its present state."""


class MessageDelta(Model):
    """Append `text` to the part if you hold `revision - 1`; skip it if you hold `revision` or later."""

    typename: Literal["MessageDelta"] = Field(alias="__typename")
    message_id: str
    """The message that grows."""
    revision: int
    """The message's revision with this delta."""
    part_id: str
    """The part that grows."""
    text: str
    """What is added to the part's `text`, or to a command's `output`. Empty if it is hidden."""


class MessageChangedMessageParts(Model):
    """One step of a message. More kinds may be added: skip those that you don't know."""

    typename: str = Field(alias="__typename")
    id: str
    """Stays the same while the part grows; what a `MessageDelta` names."""


class MessageChangedMessage(Model):
    """What a user or an agent said. A session's messages form a tree, with one branch selected."""

    id: str
    """A UUID, unique in its tenant across all types."""
    revision: int
    """Grows by one with each change."""
    content: str
    """Its text parts, joined."""
    parts: list[MessageChangedMessageParts]
    """Its text, reasoning, tool calls, commands and files, in order."""


class MessageChanged(Model):
    """A message was added or changed, other than by a delta. Announces each new part, and ends each stream."""

    typename: Literal["MessageChanged"] = Field(alias="__typename")
    message: MessageChangedMessage
    """The message."""


class ReadTurnRunJoinedRun(Model):
    """One agent's work on one message. It ends once: completed, aborted, or failed with a cause."""

    id: str
    """A UUID, unique in its tenant across all types."""


SessionStatus = Literal["IDLE", "RUNNING", "INTERRUPTED", "COMPLETED", "FAILED", "STOPPED"]


class ReadTurnRunSession(Model):
    """One conversation: its messages, and the runs that answer them one at a time."""

    status: SessionStatus | str
    """The state of its current or latest top-level run."""
    taken_over: bool
    """Whether staff answer here, in place of the agents."""
    pending_interrupts: list[Interrupt]
    """What its runs wait for, oldest first."""


class ReadTurnRun(Run):
    """One agent's work on one message. It ends once: completed, aborted, or failed with a cause."""

    chain_finished: bool
    """True once this run's turn and all its hand-offs have ended."""
    joined_run: ReadTurnRunJoinedRun | None
    """For a message sent with `ifBusy: STEER`, the active run that took it in and answers it."""
    handoffs: list[Run]
    """For a TURN, the HANDOFF runs of its chain, in order."""
    session: ReadTurnRunSession
    """The session that it belongs to."""


class ReadTurn(Model):
    """Reads. What is not the caller's looks as if it did not exist."""

    run: ReadTurnRun | None
    """One run."""


READ_TURN = """
fragment Agent on Agent{id handle name}fragment File on File{id name mediaType size url}fragment Citation on
Citation{marker title source page text}fragment TextPart on TextPart{__typename id text}fragment FilePart on
FilePart{__typename id file{...File}}fragment ToolCallPart on ToolCallPart{__typename id name arguments status
result}fragment Message on Message{id role state revision content finishReason channel sender fromStaff
isTeamMessage metadata createdAt session{id owner}inReplyTo{id metadata}agent{...Agent}parts{__typename
...TextPart ...FilePart ...ToolCallPart}citations{...Citation}}fragment RunError on RunError{code
message}fragment Run on Run{id name kind status output startedAt finishedAt
error{...RunError}lastError{...RunError}messages(last:100){nodes{...Message}}}fragment Interrupt on
Interrupt{id kind request forStaff expiresAt toolCall{...ToolCallPart}}query
ReadTurn($id:ID!){run(id:$id){...Run chainFinished joinedRun{id}handoffs{...Run}session{status takenOver
pendingInterrupts{...Interrupt}}}}
"""


class FindAgentAgent(Model):
    """A model with instructions and tools, which answers messages."""

    id: str
    """A UUID, unique in its tenant across all types."""


class FindAgent(Model):
    """Reads. What is not the caller's looks as if it did not exist."""

    agent: FindAgentAgent | None
    """One agent. Give exactly one of `id` and `handle`."""


FIND_AGENT = """
query FindAgent($handle:String!){agent(handle:$handle){id}}
"""


class ReadMessage(Model):
    """Reads. What is not the caller's looks as if it did not exist."""

    message: Message | None
    """One message, in the transcript or not."""


READ_MESSAGE = """
fragment Agent on Agent{id handle name}fragment File on File{id name mediaType size url}fragment Citation on
Citation{marker title source page text}fragment TextPart on TextPart{__typename id text}fragment FilePart on
FilePart{__typename id file{...File}}fragment ToolCallPart on ToolCallPart{__typename id name arguments status
result}fragment Message on Message{id role state revision content finishReason channel sender fromStaff
isTeamMessage metadata createdAt session{id owner}inReplyTo{id metadata}agent{...Agent}parts{__typename
...TextPart ...FilePart ...ToolCallPart}citations{...Citation}}query
ReadMessage($id:ID!){message(id:$id){...Message}}
"""


class FeedCursor(Model):
    """Reads. What is not the caller's looks as if it did not exist."""

    agent_message_cursor: str
    """The present end of the `agentMessage` feed. `sessionListEvents` takes it too."""


FEED_CURSOR = """
query FeedCursor{agentMessageCursor}
"""


class PeekFeedAgentMessagesEvents(Model):
    """A message became complete."""

    cursor: str
    """Pass it as `after` to go on from here."""


class PeekFeedAgentMessages(Model):
    """A stretch of the `agentMessage` feed."""

    cursor: str
    """Where to go on from, also when `events` is empty."""
    events: list[PeekFeedAgentMessagesEvents]
    """In the feed's order. Deleted messages are left out."""


class PeekFeed(Model):
    """Reads. What is not the caller's looks as if it did not exist."""

    agent_messages: PeekFeedAgentMessages
    """The polling twin of `Subscription.agentMessage`: same filters, same cursors, nothing skipped."""


PEEK_FEED = """
query PeekFeed($after:String!$roles:[Role!]!$channel:String$sessionId:ID$agentId:ID){agentMessages(first:1
after:$after roles:$roles channel:$channel sessionId:$sessionId agentId:$agentId){cursor events{cursor}}}
"""


class SendEnqueueMessageMessage(Model):
    """What a user or an agent said. A session's messages form a tree, with one branch selected."""

    id: str
    """A UUID, unique in its tenant across all types."""


class SendEnqueueMessageRun(Model):
    """One agent's work on one message. It ends once: completed, aborted, or failed with a cause."""

    id: str
    """A UUID, unique in its tenant across all types."""


class SendEnqueueMessageSession(Model):
    """One conversation: its messages, and the runs that answer them one at a time."""

    id: str
    """A UUID, unique in its tenant across all types."""


class SendEnqueueMessage(Model):
    """What `enqueueMessage` stored."""

    message: SendEnqueueMessageMessage
    """The user message."""
    run: SendEnqueueMessageRun
    """The run that will answer it."""
    session: SendEnqueueMessageSession
    """Its session, which may be new."""


class Send(Model):
    """Writes. Each is one transaction, and those of one request run in order."""

    enqueue_message: SendEnqueueMessage
    """Stores a user message and queues the run that answers it, in one transaction."""


BusyPolicy = Literal["QUEUE", "REJECT", "INTERRUPT", "STEER"]


class ClientToolInput(TypedDict, total=False):
    """A tool that the client runs. A call to it becomes a CLIENT_TOOL interrupt."""

    name: Required[str]
    """What the model calls it."""
    description: str | None
    """Tells the model what it does."""
    parameters: Any
    """A JSON Schema of its arguments."""


class SendOptions(TypedDict, total=False):
    """A user message that an agent will answer."""

    id: str | None
    """A UUID made by the client. Sending the same input again returns the first result."""
    session_id: str | None
    """Without it, a `sender` continues their session on this channel with this agent; with neither, a new session
    starts."""
    agent_id: str | None
    """Without it: a leading `@handle` in the content, else the session's first agent, else the default agent."""
    channel: str
    """Where it was said, such as `telegram`. Replies carry it too."""
    sender: str | None
    """Who wrote on that channel, such as a chat id. Replies carry it too."""
    if_busy: BusyPolicy | str
    """What to do when the session has an unfinished run."""
    replaces_id: str | None
    """Edit and resend: the new message becomes an alternative to this user message."""
    metadata: Any
    """Your app's own data."""
    client_tools: list[ClientToolInput] | None
    """Tools that the client offers for this turn."""
    model_context: Any
    """Shown to the model beside this message, as the user's data: the open page, the selection. `context` stays for
    tools alone. Without this field, an edit by `replacesId` keeps that of the message that it replaces."""
    context: Any
    """For tools: the page, the locale. It comes from the caller, so tools must not trust it."""
    file_ids: list[str] | None
    """Uploads of the session's owner. With files, `content` may be empty. Without this field, an edit by
    `replacesId` keeps the files of the message that it replaces."""


SEND = """
mutation Send($input:EnqueueMessageInput!){enqueueMessage(input:$input){message{id}run{id}session{id}}}
"""


class AnswerResolveInterruptInterrupt(Model):
    """Something that a run needs from a person or a client. The run is parked until it has it."""

    id: str
    """A UUID, unique in its tenant across all types."""


class AnswerResolveInterrupt(Model):
    """An interrupt after a change."""

    interrupt: AnswerResolveInterruptInterrupt
    """The interrupt."""


class Answer(Model):
    """Writes. Each is one transaction, and those of one request run in order."""

    resolve_interrupt: AnswerResolveInterrupt
    """Answers an interrupt. The same answer again is harmless; a different one is CONFLICT."""


class AnswerOptions(TypedDict, total=False):
    """The answer to an interrupt."""

    approved: bool | None
    """Required for an APPROVAL. To a tool server's QUESTION, false declines, and true accepts a link."""
    response: Any
    """An answer, a client-side tool's result, or the reason for a denial."""
    arguments: Any
    """With an approval: arguments to use in place of the model's."""


ANSWER = """
mutation Answer($input:ResolveInterruptInput!){resolveInterrupt(input:$input){interrupt{id}}}
"""


class CancelCancelRunRun(Model):
    """One agent's work on one message. It ends once: completed, aborted, or failed with a cause."""

    id: str
    """A UUID, unique in its tenant across all types."""


class CancelCancelRun(Model):
    """A run after a change."""

    run: CancelCancelRunRun
    """The run."""


class Cancel(Model):
    """Writes. Each is one transaction, and those of one request run in order."""

    cancel_run: CancelCancelRun
    """Aborts a run, with its subagents, interrupts and hand-offs. Cancels its pending calls, even after its end."""


CANCEL = """
mutation Cancel($id:ID!){cancelRun(id:$id){run{id}}}
"""


class FollowSession(Model):
    """Streams. From a cursor, each goes on exactly where it stopped."""

    session_events: Annotated[MessageDelta | MessageChanged | Other, Field(union_mode="left_to_right")]
    """Everything that happens in one session, token deltas included. Starts now, or after a cursor."""


FOLLOW_SESSION = """
fragment MessageDelta on MessageDelta{__typename messageId revision partId text}fragment MessageChanged on
MessageChanged{__typename message{id revision content parts{__typename id}}}subscription
FollowSession($id:ID!){sessionEvents(sessionId:$id){__typename ...MessageDelta ...MessageChanged}}
"""


class FollowFeed(Model):
    """Streams. From a cursor, each goes on exactly where it stopped."""

    agent_message: AgentMessageEvent
    """One event when a transcript message is first complete, in one order for all subscribers; none for a
    subagent's, an imported or a forked message. Starts now, or after a cursor."""


FOLLOW_FEED = """
fragment Agent on Agent{id handle name}fragment File on File{id name mediaType size url}fragment Citation on
Citation{marker title source page text}fragment TextPart on TextPart{__typename id text}fragment FilePart on
FilePart{__typename id file{...File}}fragment ToolCallPart on ToolCallPart{__typename id name arguments status
result}fragment Message on Message{id role state revision content finishReason channel sender fromStaff
isTeamMessage metadata createdAt session{id owner}inReplyTo{id metadata}agent{...Agent}parts{__typename
...TextPart ...FilePart ...ToolCallPart}citations{...Citation}}fragment AgentMessageEvent on
AgentMessageEvent{cursor message{...Message}}subscription
FollowFeed($after:String!$roles:[Role!]!$channel:String$sessionId:ID$agentId:ID){agentMessage(after:$after
roles:$roles channel:$channel sessionId:$sessionId agentId:$agentId){...AgentMessageEvent}}
"""

DOCUMENTS = [
    READ_TURN,
    FIND_AGENT,
    READ_MESSAGE,
    FEED_CURSOR,
    PEEK_FEED,
    SEND,
    ANSWER,
    CANCEL,
    FOLLOW_SESSION,
    FOLLOW_FEED,
]
