"""Messages that an app makes elsewhere and keeps here."""

from dataclasses import replace

from gql_server.base.config import Limits
from gql_server.base.errors import BadInput, Conflict, Forbidden, NotFound, SessionBusy
from gql_server.base.pacing import paced
from gql_server.base.scope import Scope
from gql_server.base.values import Json, new_id
from gql_server.catalog.agents.store import get_agents
from gql_server.conversations.backend import Backend
from gql_server.conversations.sessions.addressing import addressee_of
from gql_server.conversations.sessions.attachments import attach_files, check_file_count
from gql_server.conversations.sessions.change import SessionChange, lock_message, lock_session
from gql_server.conversations.sessions.inbox import note_reply
from gql_server.conversations.sessions.inputs import (
    MessageEdit,
    NewMessage,
    NewPart,
    check_content,
    check_label,
    check_size,
    checked_metadata,
)
from gql_server.conversations.sessions.messages import parts_of, read_message
from gql_server.conversations.sessions.parts import (
    CallPart,
    CallStatus,
    FilePart,
    Part,
    TextPart,
    joined_text,
    part_from_columns,
)
from gql_server.conversations.sessions.repeats import SentInput
from gql_server.conversations.sessions.rows import Message, MessageState, Role
from gql_server.conversations.sessions.screening import Screen, guards_in, screened
from gql_server.conversations.sessions.staff import protect_followed, require_own_reply, require_plain_reply
from gql_server.conversations.sessions.summaries import forget_summaries
from gql_server.conversations.sessions.tree import (
    gave_title,
    new_message,
    place,
    require_in_tree,
    switch_branch,
    title_from,
)
from gql_server.conversations.sessions.visibility import Disclosure, is_shown
from gql_server.storage.db.database import Transaction
from gql_server.storage.db.ids import id_conflict, reporting_id_conflict, reserve_id


def set_text(message: Message, content: str) -> list[Part]:
    """Gives a new message its one text part."""
    message.content = content
    message.parts = [TextPart(message.tenant_id, message.id, 0, new_id(), text=content)]
    return message.parts


async def repeated_message(tx: Transaction, scope: Scope, id: str | None, sent: SentInput) -> Message | None:
    """The message that the same input made before; None if the id is free."""
    if id is None or await reserve_id(tx, scope.tenant, id):
        return None
    message = await read_message(tx, scope.tenant, id)
    if message is None or not sent.has_hash(message.input_hash) or scope.owner not in (None, message.owner):
        raise id_conflict()
    return message


def _status(new: NewPart) -> CallStatus | None:
    if new.kind not in ("TOOL_CALL", "COMMAND"):
        return None
    if new.status == "PENDING":
        raise BadInput("Only a run can leave a call PENDING, since nothing would end this one.", field="parts")
    if new.status:
        return new.status
    if new.exit_code:
        return "FAILED"
    return "RUNNING" if new.result is None and new.exit_code is None else "SUCCEEDED"


async def _parts_from(message: Message, given: list[NewPart], old: list[Part]) -> list[Part]:
    """Builds a message's parts. Each keeps the id of one of its kind that it replaces, for clients' caches."""
    parts: list[Part] = []
    step = 0
    async for position, new in paced(enumerate(given)):
        if new.kind in ("TOOL_CALL", "COMMAND") and not new.name.strip():
            raise BadInput("A tool call needs a name, and a command its command line.", field="parts")
        if parts and isinstance(parts[-1], CallPart) and new.kind in ("TEXT", "REASONING"):
            step += 1  # what follows a call was written knowing its result
        id = old[position].id if position < len(old) and old[position].kind == new.kind else new_id()
        place = {"tenant_id": message.tenant_id, "message_id": message.id, "position": position, "id": id, "step": step}
        filled_in = {"status": _status(new), "call_id": new.call_id or (id if new.kind == "TOOL_CALL" else "")}
        columns: dict[str, Json] = vars(new) | place | filled_in
        parts.append(part_from_columns(**columns))
    return parts


async def _disclose(tx: Transaction, message: Message, parts: list[Part]) -> None:
    """Marks how much of each part the owner is shown, by what the message's agent discloses."""
    if message.agent_id and not all(isinstance(part, TextPart | FilePart) for part in parts):
        for agent in await get_agents(tx, message.tenant_id, [message.agent_id]):
            disclosure = Disclosure.of(agent)
            for part in parts:
                part.shown = disclosure.of_part(part)


def _with_files_of(old: list[Part], new: list[Part]) -> list[Part]:
    """Adds the old parts' files to the new parts, because an edit has no way to name a file."""
    files = (part for part in old if isinstance(part, FilePart))
    return [*new, *(replace(part, position=position) for position, part in enumerate(files, len(new)))]


def _with_content(message: Message, parts: list[Part], content: str) -> list[Part]:
    """Puts the content in the place of the last text part, or else at the end."""
    texts = [part for part in parts if isinstance(part, TextPart)]
    if not texts and content:
        texts = [TextPart(message.tenant_id, message.id, 0, new_id(), step=parts[-1].step + 1 if parts else 0)]
        parts = [*parts, *texts]
    parts = [part for part in parts if not isinstance(part, TextPart) or (content and part is texts[-1])]
    for position, part in enumerate(parts):
        part.position = position
        if isinstance(part, TextPart):
            part.text = content
    return parts


def _check(limits: Limits, scope: Scope, role: Role, given: NewMessage | MessageEdit) -> None:
    if role != "USER" and not scope.serves_customers:
        raise Forbidden("Only an admin can write assistant or system messages.", field="role")
    if scope.is_staff or (isinstance(given, NewMessage) and given.from_staff):
        require_plain_reply(role, given)
    if given.state == "QUEUED":
        raise BadInput("Only enqueueMessage makes a QUEUED message.", field="state")
    check_size(limits, given.content, "content")
    check_size(limits, given.parts, "parts")
    if role != "ASSISTANT" and any(part.kind != "TEXT" for part in given.parts or ()):
        raise BadInput("Only an assistant message has reasoning, tool calls or commands.", field="parts")


def _set_parts(limits: Limits, message: Message, parts: list[Part], state: MessageState) -> None:
    message.parts, message.content, message.state = parts, joined_text(parts), state
    if state in ("COMPLETE", "QUEUED") and all(isinstance(part, TextPart) for part in parts):
        check_content(limits, message.content)


async def _make_room(change: SessionChange, scope: Scope, new: NewMessage) -> None:
    """Moves the transcript's end to where the new message goes."""
    if new.alternative_to_id is None:
        # A regenerated reply takes its place at its first output, and would push this message off the branch.
        if change.session.head_run_id and await change.tx.fetchval(
            "SELECT regenerates_id IS NOT NULL AND reply_id IS NULL FROM runs WHERE tenant_id = $1 AND id = $2",
            scope.tenant,
            change.session.head_run_id,
        ):
            raise SessionBusy
        return
    other = await read_message(change.tx, scope.tenant, new.alternative_to_id)
    if not other or other.deleted or other.session_id != new.session_id or not is_shown(scope, other):
        raise NotFound("message in this session", field="alternativeToId")
    require_in_tree(other, "alternativeToId")
    change.require_idle()
    await switch_branch(change, other.parent_id, asked_by=scope)


async def _address_reply(change: SessionChange, reply: Message) -> None:
    """Gives it the channel and the sender of the user's latest message, however many replies came since."""
    for id, channel, sender in await change.tx.fetch(
        """SELECT id, channel, sender FROM messages
        WHERE tenant_id = $1 AND session_id = $2 AND selected AND role = 'USER' ORDER BY sequence DESC LIMIT 1""",
        *change.key,
    ):
        reply.channel, reply.sender = channel, sender
        reply.in_reply_to_id = id if id == change.session.last_message_id else None


async def _screened(screen: Screen, change: SessionChange, message: Message, parts: list[Part]) -> list[Part]:
    """Has guards judge a user's text as one, so that nothing slips through in two parts."""
    if message.role != "USER" or not (text := joined_text(parts)):
        return parts
    passed = screen.passed(change, await guards_in(change, message.agent_id), text, "content")
    return parts if passed == text else _with_content(message, parts, passed)


@screened
async def append_message(screen: Screen, backend: Backend, scope: Scope, new: NewMessage) -> Message:
    """Stores a message that no run is to answer. A repeat with the same id and input gives the first result."""
    limits = backend.config.limits
    _check(limits, scope, new.role, new)
    check_label(new.channel, "channel")
    check_label(new.sender, "sender")
    check_file_count(limits, new.file_ids)
    sent = SentInput(
        whole=["append", scope.subject, new],
        judged="".join(part.text for part in new.parts or ()) + new.content,
        rest=["append", scope.subject, replace(new, content="", parts=None)],
    )
    async with reporting_id_conflict(), backend.db.transaction() as tx:
        if repeated := await repeated_message(tx, scope, new.id, sent):
            return repeated
        change = await lock_session(backend, tx, scope, new.session_id, "sessionId")
        await _make_room(change, scope, new)
        message = new_message(change, new.role, new.state, new.id)
        message.author = scope.author
        message.metadata = checked_metadata(limits, new.metadata)
        if new.agent_id:
            message.agent_id = (await addressee_of(tx, scope, change.session, new.agent_id)).agent_id
        if new.role == "ASSISTANT":
            message.from_staff = new.from_staff or change.session.taken_over or scope.is_staff
            await _address_reply(change, message)
        message.channel, message.sender = new.channel or message.channel, new.sender or message.sender
        text = [NewPart(kind="TEXT", text=new.content)] if new.content else []
        parts = await _parts_from(message, [*(new.parts or ()), *text], [])
        parts = message.parts = await _screened(screen, change, message, parts)
        message.input_hash = sent.hash_after(screen.rewriters)
        await _disclose(tx, message, parts)
        if new.file_ids and not (new.role == "USER" or message.from_staff):
            raise BadInput("Only a USER message, or a reply from staff, can have files.", field="fileIds")
        await attach_files(change, message, new.file_ids or [])
        _set_parts(limits, message, parts, new.state)
        note_reply(change.session, message)
        place(change, message)
        change.put_message(message, parts)
    return message


async def _require_editable(change: SessionChange, message: Message, edit: MessageEdit) -> None:
    if message.state == "QUEUED" or message.sequence is None:
        if edit.state:
            raise Conflict("This message's state follows its run. Use deleteMessage to withdraw it.", field="state")
    elif message.role == "ASSISTANT" and message.run_id:
        sql = "SELECT finished_at IS NULL FROM runs WHERE tenant_id = $1 AND id = $2"
        if await change.tx.fetchval(sql, message.tenant_id, message.run_id):
            raise Conflict("A run is writing this message. Wait for it, or cancel it.", field="id")


async def forget_derived_text(change: SessionChange, message: Message) -> None:
    """Deletes the summaries that cover a changed or deleted message, and the run's output that repeats it."""
    await forget_summaries(change, message.sequence)
    if message.role == "ASSISTANT" and message.run_id:
        sql = """UPDATE runs SET output = NULL
        WHERE tenant_id = $1 AND id = $2 AND reply_id = $3 AND output IS NOT NULL RETURNING id"""
        if await change.tx.fetch(sql, message.tenant_id, message.run_id, message.id):
            change.emit("RUN_CHANGED", message.run_id)


@screened
async def update_message(screen: Screen, backend: Backend, scope: Scope, id: str, edit: MessageEdit) -> Message:
    limits = backend.config.limits
    async with backend.db.transaction() as tx:
        change, message = await lock_message(backend, tx, scope, id)
        _check(limits, scope, message.role, edit)
        require_own_reply(scope, message)
        await _require_editable(change, message, edit)
        if edit.parts is not None or edit.content is not None or edit.state:
            await protect_followed(change, scope, message)
        parts = await parts_of(tx, message)
        if edit.parts is not None:
            parts = _with_files_of(parts, await _parts_from(message, edit.parts, parts))
            await _disclose(tx, message, parts)
        if edit.content is not None:
            parts = _with_content(message, parts, edit.content)
        if edit.parts is not None or edit.content is not None:
            parts = await _screened(screen, change, message, parts)
        if edit.metadata is not None:
            message.metadata = checked_metadata(limits, edit.metadata)
        had_title, content_before = gave_title(change.session, message), message.content
        _set_parts(limits, message, parts, edit.state or message.state)
        if message.content != content_before:
            message.author = scope.author
        if edit.state:
            note_reply(change.session, message)
        if had_title and message.content != content_before:
            change.session.title = title_from(message.content)
        if edit.parts is not None or edit.content is not None or edit.state:
            await forget_derived_text(change, message)
        await change.cut_parts(message, len(parts))
        change.session.active_at = change.tick()
        change.put_message(message, parts)
    return message
