"""Puts any history into the one shape that every model API and chat template takes.

That is one system prompt, then user and assistant turns that alternate, from a user's to a user's or a tool's.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gql_server.base.values import as_text
from gql_server.conversations.sessions.parts import TextPart, ToolCallPart, joined_text
from gql_server.engine.providers.history import Step, call_id_of, files_in, result_text, steps_of
from gql_server.engine.providers.interface import HistoryMessage, NativeFile

# These fill the gaps that a greeting, a stop, a failure or a hand-off leaves.
_BEGINS = "[The conversation begins.]"
NO_REPLY = "[The reply ended here.]"
_GO_ON = "[Go on.]"
_ONLY_FILES = "[See what is attached.]"
# Most APIs take an image only from the user.
_TOOL_FILES = "[These are the images that the tools gave. Go on with your reply.]"

_USUAL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
# Mistral's API and templates take nothing else.
SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]|^(?![A-Za-z_])")
# What the strictest of the model APIs takes as a tool's name.
LONGEST_TOOL_NAME = 64


@dataclass(slots=True)
class UserTurn:
    parts: list[TextPart] = field(default_factory=list)
    files: list[NativeFile] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n\n".join([part.text for part in self.parts])


@dataclass(slots=True)
class AssistantTurn:
    """Every step but the last has tool calls. The last has none, unless this turn ends the conversation."""

    steps: list[Step] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Conversation:
    system: str
    turns: list[UserTurn | AssistantTurn]


def id_rule_for(model: str) -> re.Pattern[str]:
    """Which call ids a model is sent unchanged."""
    if re.search("stral|mixtral|pixtral", model, re.IGNORECASE):
        return SHORT_ID
    # Kimi copies the form of the ids that it is shown, and its servers parse only their own.
    return re.compile(r"[\w.:-]+") if "kimi" in model.lower() else _USUAL_ID


def fit_name(name: str) -> str:
    """A tool's name in a form that every model API takes."""
    return _NOT_IN_NAMES.sub("_", name)[:LONGEST_TOOL_NAME]


def conversation_of(instructions: str, history: list[HistoryMessage], id_rule: re.Pattern[str]) -> Conversation:
    system = [instructions]
    turns: list[UserTurn | AssistantTurn] = []
    used_ids: set[str] = set()
    for message in history:
        parts = message.parts
        # Most of a long history is replies of one text, which need no sorting into steps.
        if message.role == "ASSISTANT" and len(parts) == 1 and type(parts[0]) is TextPart and parts[0].text.strip():
            _add_step(turns, Step([parts[0]]))
        elif message.role == "ASSISTANT":
            for step in steps_of(message):
                step.said = [part for part in step.said if not isinstance(part, TextPart) or part.text.strip()]
                step.calls = [_sendable(call, id_rule, used_ids) for call in step.calls]
                if step.calls or joined_text(step.said):
                    _add_step(turns, step)
                if step.files:
                    _add_user_text(turns, _TOOL_FILES, step.files)
        elif message.role == "SYSTEM":
            system.append(joined_text(parts))
        elif (text := joined_text(parts)).strip():
            _add_user_text(turns, text, files_in(message))
        elif files := files_in(message):
            _add_user_text(turns, _ONLY_FILES, files)
    if not turns or (isinstance(turns[-1], AssistantTurn) and not turns[-1].steps[-1].calls):
        _add_user_text(turns, _GO_ON)
    return Conversation("\n\n".join(text for text in system if text.strip()), turns)


def with_calls_as_text(conversation: Conversation) -> Conversation:
    """Puts calls and results in plain turns, for a chat template that has no place for a tool's result."""
    turns: list[UserTurn | AssistantTurn] = []
    for turn in conversation.turns:
        if isinstance(turn, UserTurn):
            _add_user_text(turns, turn.text, turn.files)
            continue
        for step in turn.steps:
            calls = [f"[Called {call.name} with {as_text(call.arguments)}]" for call in step.calls]
            _add_step(turns, Step([_text_part("\n".join([joined_text(step.said), *calls]).strip())]))
            for call in step.calls:
                _add_user_text(turns, f"[The result of {call.name}]\n{result_text(call)}")
    return Conversation(conversation.system, turns)


def _text_part(text: str) -> TextPart:
    return TextPart("", "", 0, "", text=text)


def _add_user_text(turns: list[UserTurn | AssistantTurn], text: str, files: Sequence[NativeFile] = ()) -> None:
    last = turns[-1] if turns else None
    if isinstance(last, UserTurn):
        last.parts.append(_text_part(text))
        last.files += files
        return
    if last and last.steps[-1].calls:
        last.steps.append(Step([_text_part(NO_REPLY)]))
    turns.append(UserTurn([_text_part(text)], list(files)))


def _add_step(turns: list[UserTurn | AssistantTurn], step: Step) -> None:
    if not turns:
        _add_user_text(turns, _BEGINS)
    last = turns[-1]
    if isinstance(last, UserTurn):
        turns.append(AssistantTurn([step]))
    elif last.steps[-1].calls:
        last.steps.append(step)
    else:  # two replies in a row become one, whose reasoning is the later one's
        texts = [joined_text(said) for said in (last.steps[-1].said, step.said)]
        reasoning = [part for part in step.said if not isinstance(part, TextPart)]
        last.steps[-1] = Step([*reasoning, _text_part("\n\n".join(filter(None, texts)))], step.calls)


def _sendable(call: ToolCallPart, id_rule: re.Pattern[str], used_ids: set[str]) -> ToolCallPart:
    """A new id follows from the part's own, so it is the same in every prompt."""
    call_id = call_id_of(call)
    if call_id in used_ids or not id_rule.fullmatch(call_id):
        call_id = hashlib.blake2b(call.id.encode()).hexdigest()[:9]
    used_ids.add(call_id)
    return replace(call, call_id=call_id, name=fit_name(call.name))
