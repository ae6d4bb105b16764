"""Sessions and messages as they are stored."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from gql_server.base.search_terms import indexed_terms
from gql_server.base.values import Json
from gql_server.catalog.agents.rows import Agent
from gql_server.catalog.agents.serving import Recipient, TestKind
from gql_server.catalog.agents.tags import without_handoff_texts
from gql_server.conversations.sessions.parts import Part
from gql_server.storage.db.tables import NOT_STORED, Table

SessionStatus = Literal["IDLE", "RUNNING", "INTERRUPTED", "COMPLETED", "FAILED", "STOPPED"]
Role = Literal["SYSTEM", "USER", "ASSISTANT"]
FinishReason = Literal["STOP", "LENGTH"]
Rating = Literal["UP", "DOWN"]
MessageState = Literal["QUEUED", "DRAFT", "STREAMING", "COMPLETE", "ABORTED", "INVALID"]


@dataclass(slots=True)
class Session:
    tenant_id: str
    id: str
    owner: str
    created_at: datetime
    updated_at: datetime
    # When a message was last sent or finished.
    active_at: datetime
    title: str | None = None
    goal: str | None = None
    agent_ids: list[str] = field(default_factory=list)
    accessible_paths: list[str] = field(default_factory=list)
    metadata: Json = field(default_factory=dict)
    status: SessionStatus = "IDLE"
    # A hash of agent, channel and sender, for a session that a `sender` continues.
    sender_key: str | None = None
    input_hash: str | None = None
    # The end of the selected branch, which may be a deleted or a system message.
    leaf_id: str | None = None
    # These two leave out system messages, so that every caller may see them.
    last_message_id: str | None = None
    message_count: int = 0
    last_sequence: int = 0
    last_turn: int = 0
    # The one top-level run that may work, and how many wait behind it.
    head_run_id: str | None = None
    waiting_runs: int = 0
    # The last event or delta; the last event that is no delta; the last such event that was purged.
    event_number: int = 0
    anchor_number: int = 0
    anchor_stamp: int = 0
    purged_number: int = 0
    purged_stamp: int = 0
    # The message that the title was made from. None if a person gave the title.
    title_message_id: str | None = None
    has_summaries: bool = False
    # Counts edits and deletions of messages, so that a worker can tell that its summary is out of date.
    edit_count: int = 0
    # What workers have learnt here of each model's window.
    prompt_sizes: Json = None
    # The threads that outside agents keep of it.
    agent_threads: Json = None
    # These two are for admins only.
    instructions: str | None = None
    private_metadata: Json = None
    # The agents that an admin put here. The owner may address them even if they are private.
    granted_agent_ids: list[str] = field(default_factory=list)
    team_id: str | None = None
    taken_over: bool = False
    archived: bool = False
    # Tells apart the people whom one owner, such as a bot, stands for. None leaves that to `sender_key`.
    memory_key: str | None = None
    # The session that this one is a fork of, which may have been deleted since.
    forked_from_id: str | None = None
    # Its turns also find the documents of these groups. Only an admin sets them.
    groups: list[str] = field(default_factory=list)
    # Shared by a session that has been forked and all forks that descend from it. It is that first session's id.
    family_id: str | None = None
    # Whether any call has acted here or may act in its family, so that other turns need not look.
    has_effects: bool = False
    # `last_sequence` when messages last left the transcript. The turn that is answered next replaces them.
    branched_at_sequence: int = 0
    # When a person was asked for, until one answers.
    needs_staff_since: datetime | None = None
    assignee: str | None = None
    # Whether a person was ever asked for, took over, replied or decided an approval.
    staff_involved: bool = False

    @property
    def needs_staff(self) -> bool:
        return self.needs_staff_since is not None

    # What the owner, the tools and the model share. See `shared_state`.
    shared_state: Json = field(default_factory=dict)
    state_version: int = 0
    # Set where no customer is served: in an admin's chat with the agents' drafts, or in an experiment.
    test_kind: TestKind | None = None
    # Where reports count it, for each agent that has answered here. See `outcomes`.
    counted_under: Json = None

    @property
    def recipient(self) -> Recipient:
        """What decides the version of an agent that answers here."""
        return Recipient(self.owner or self.sender_key or self.id, self.test_kind)

    @property
    def person_key(self) -> str:
        """An owner's sessions with the same key share their notes, and can search each other."""
        return (self.sender_key or "") if self.memory_key is None else self.memory_key

    @property
    def may_be_anybodys(self) -> bool:
        """An API key began its family and named nobody, so strangers with the same history may have forks in it."""
        return self.family_id is not None and self.memory_key == self.family_id

    def admits(self, agent: Agent, only_agents: tuple[str, ...] | None = None) -> bool:
        """Whether its owner may have this agent among its agents. `only_agents` is that of the owner's scope."""
        return agent.is_open_to(only_agents) or agent.id in self.granted_agent_ids


@dataclass(slots=True)
class Message:
    tenant_id: str
    id: str
    session_id: str
    owner: str
    role: Role
    state: MessageState
    created_at: datetime
    content: str = ""
    revision: int = 0
    parent_id: str | None = None
    # Both are set when it gets its place in the tree, or in a subagent's transcript.
    sequence: int | None = None
    placed_at: datetime | None = None
    # On the selected branch. Among siblings, the highest rank was selected last; a rewind makes it negative.
    selected: bool = False
    selection_rank: int = 0
    in_subrun: bool = False
    deleted: bool = False
    agent_id: str | None = None
    channel: str = "api"
    sender: str | None = None
    in_reply_to_id: str | None = None
    is_team_message: bool = False
    run_id: str | None = None
    metadata: Json = field(default_factory=dict)
    input_hash: str | None = None
    # `agentMessage` has fired for it, or never will.
    announced: bool = False
    # Its stored parts hold the text of all deltas up to this event number.
    folded_through: int = 0
    finish_reason: FinishReason | None = None
    # Feedback on a reply, the owner's and the staff's. The comments are erased with the message.
    rating: Rating | None = None
    rating_comment: str | None = None
    rated_at: datetime | None = None
    staff_rating: Rating | None = None
    staff_rating_comment: str | None = None
    staff_rated_at: datetime | None = None
    # A reply that staff wrote, or an admin while the session was taken over.
    from_staff: bool = False
    # The owner is shown it, although it is in a subagent's run.
    subagent_shown: bool = False
    # The owner is not shown the text inside its hand-off tags.
    hides_handoffs: bool = False
    # The holder of the credential with which its text was written. None for an agent's, and where it is not known.
    author: str | None = None
    # What a model is shown beside a user's message, such as the page that they have open.
    model_context: Json = None
    # None until they are loaded. A STREAMING message is always read with them.
    parts: list[Part] | None = field(default=None, metadata=NOT_STORED)

    @property
    def in_transcript(self) -> bool:
        return self.selected and not self.deleted


# The characters of a message that are indexed in its own transaction. A job indexes the rest of a longer one.
INDEXED_AT_ONCE = 32_768


def _stored_content(message: Message) -> str:
    # While it streams the text is in its parts alone, so that each step does not write all of it again.
    return "" if message.state == "STREAMING" else message.content


def searched_text(message: Message) -> str:
    """Gives the text that search indexes: only of a transcript, and only what its owner is shown."""
    text = "" if message.sequence is None or message.in_subrun else _stored_content(message)
    return without_handoff_texts(text) if message.hides_handoffs else text


def _search_terms(message: Message) -> Iterable[str]:
    return indexed_terms(text) if (text := searched_text(message)[:INDEXED_AT_ONCE]) else ()


SESSIONS = Table("sessions", Session)
MESSAGES = Table(
    "messages", Message, derived={"content": _stored_content}, derived_sets={"search_terms": _search_terms}
)
