"""The arguments with which each root field is tried. `$name` is one of the things in tests/support/world.py.

Each `$name` in turn is swapped for someone else's. At the end each field's first case is run by its rightful caller,
in this order, and must succeed; so what destroys comes last.
"""

EVERY_NODE = (
    "session message reply queuedMessage systemMessage run subrun interrupt file "
    "agent team base document delivery schedule modelCall memory case experiment"
)
EVERY_ROLE = "roles: [USER, ASSISTANT, SYSTEM]"


def paged(cursor):
    return ["first: 500", f"after: ${cursor}", f"last: 500, before: ${cursor}"]


def each(template, names):
    return [template.replace("$_", f"${name}") for name in names.split()]


def given(*inputs):
    return [f"input: {{{input}}}" for input in inputs]


NEW_AGENT = 'handle: "new", name: "new", model: "echo"'
FEED = [EVERY_ROLE, "sessionId: $session", "agentId: $agent", f"{EVERY_ROLE}, after: $feedCursor"]

QUERIES = {
    "viewer": [""],
    "apiKeys": [""],
    "auditEntries": ["first: 500", "targetId: $session", 'actor: "ada", action: "callTool"'],
    "capabilities": [""],
    "queueCounts": [""],
    "node": each("id: $_", EVERY_NODE),
    "agent": ["id: $agent", 'handle: "lead"'],
    "agents": paged("agentsCursor"),
    "team": ["id: $team", 'handle: "team"'],
    "teams": paged("teamsCursor"),
    "session": ["id: $session"],
    "sessions": [
        *paged("sessionsCursor"),
        "agentId: $agent",
        'search: "mark"',
        "orderBy: ACTIVITY",
        "status: FAILED",
        "needsStaff: true",
        "orderBy: WAITING",
        *(f'owner: "{owner}"' for owner in ("ada", "bob")),
        "metadata: {mark: $mark}",
        'archived: false, takenOver: false, activeAfter: "2000-01-01T00:00:00Z"',
    ],
    "message": each("id: $_", "message reply queuedMessage systemMessage"),
    "messages": [
        *paged("messagesCursor"),
        "sessionId: $session",
        "agentId: $agent",
        "role: SYSTEM",
        'channel: "api"',
        'createdAfter: "2000-01-01T00:00:00Z", createdBefore: "2999-01-01T00:00:00Z"',
        "rating: DOWN",
        'search: "delegate"',
        "search: $mark",
        "search: $adminMark",
    ],
    "agentMessages": FEED,
    "agentMessageCursor": [""],
    "run": each("id: $_", "run subrun"),
    "runs": [*paged("runsCursor"), "sessionId: $session", "agentId: $agent", "status: FAILED", "kind: SUBAGENT"],
    "interrupts": ["", "status: PENDING", "forStaff: false"],
    "knowledgeBase": ["id: $base"],
    "knowledgeBases": [""],
    "document": ["id: $document"],
    "ownDocuments": [""],
    "credentials": ["", 'owner: "ada"'],
    "schedules": [""],
    "cases": ["agentId: $agent", "agentId: $agent, messageId: $reply"],
    "experiments": ["agentId: $agent"],
    "experiment": ["id: $experiment"],
    "usage": ["groupBy: [OWNER, AGENT, MODEL, DAY]", "agentId: $agent"],
    "budgets": [""],
    "agentReport": ["agentId: $agent"],
    "memories": ["", 'owner: "ada"'],
    "guardVerdicts": ["", "sessionId: $session"],
    "webhookDeliveries": ["", "status: PENDING"],
    "searchKnowledge": ['knowledgeBaseIds: [$base], query: "lore"'],
}

SUBSCRIPTIONS = {
    "agentMessage": FEED,
    "sessionEvents": ["sessionId: $session", "sessionId: $session, after: $eventCursor"],
    "liveSession": ["id: $session"],
    "sessionListEvents": ["", "after: $feedCursor", "after: $feedCursor, runEvents: true"],
}

MUTATIONS = {
    "createApiKey": given("role: ADMIN"),
    "deleteCredential": each("id: $_", "credential providerKey"),
    "finishSignIn": ["callbackUrl: $callbackUrl"],
    "setCredential": given('toolServer: "crm", secret: "new"'),
    "createSchedule": given('agentId: $agent, sessionId: $session, content: "new", runAt: "2999-01-01T00:00:00Z"'),
    "updateSchedule": given("id: $schedule, paused: true"),
    "deleteSchedule": ["id: $schedule"],
    "createCases": given("agentId: $agent, source: RATED_DOWN"),
    "createCase": given("agentId: $agent, messageId: $reply", 'agentId: $agent, content: "new"'),
    "startExperiment": given("agentId: $agent, caseIds: [$case], usesLiveVersion: true"),
    "cancelExperiment": ["id: $experiment"],
    "deleteExperiment": ["id: $experiment"],
    "deleteCase": ["id: $case"],
    "setBudget": given("tokens: 1e12"),
    "deleteMemory": ["id: $memory"],
    "redeliverWebhook": ["id: $delivery"],
    "createKnowledgeBase": given('name: "new"'),
    "updateKnowledgeBase": given('id: $base, description: "new"'),
    "createDocument": given('knowledgeBaseId: $base, title: "new", text: "new"'),
    "putDocument": given(
        'knowledgeBaseId: $base, source: "new", text: "new"', 'knowledgeBaseId: $base, source: "new", fileId: $file'
    ),
    "putOwnDocument": given(
        'knowledgeBaseId: $shelf, source: "new", text: "new"',
        'knowledgeBaseId: $shelf, source: "new", fileId: $file',
        'knowledgeBaseId: $base, source: "new", text: "new"',
    ),
    "deleteOwnDocument": ["id: $ownDocument", "id: $document"],
    "updateDocument": given('id: $document, title: "new"'),
    "createAgent": given(f"{NEW_AGENT}, subagentIds: [$helper], knowledgeBaseIds: [$base]"),
    "updateAgent": given('id: $agent, name: "new", subagentIds: [$helper], knowledgeBaseIds: [$base]'),
    "discardAgentDraft": ["id: $helper"],
    "restoreAgent": ["id: $agent, version: 1"],
    "saveAgentDraft": given('id: $agent, name: "draft", subagentIds: [$helper], knowledgeBaseIds: [$base]'),
    "publishAgent": given("id: $agent, percent: 1"),
    "setAgentLabelling": given("id: $agent, questions: []"),
    "rollBackAgent": ["id: $agent"],
    "createTeam": given('handle: "crew", name: "new", leaderId: $agent, memberIds: [$helper]'),
    "updateTeam": given('id: $team, name: "new", leaderId: $agent, memberIds: [$helper]'),
    "createSession": given("agentIds: [$agent]", "teamId: $team"),
    "updateSession": given("id: $session, agentIds: [$agent], metadata: {edited: true}"),
    "patchSessionState": ['id: $session, patch: [{op: "add", path: "/step", value: 1}]'],
    "forkSession": given("messageId: $reply", "messageId: $systemMessage"),
    "appendMessage": given(
        'sessionId: $session, role: USER, content: "new", agentId: $agent',
        "sessionId: $session, role: USER, fileIds: [$file]",
        *each('sessionId: $session, role: USER, content: "new", alternativeToId: $_', "message systemMessage"),
    ),
    "updateMessage": given(
        'id: $message, metadata: {said: "new"}', *each('id: $_, content: "new"', "queuedMessage systemMessage")
    ),
    "rateMessage": given(*each('id: $_, rating: UP, comment: "new"', "reply systemMessage")),
    "rewindSession": each("messageId: $_", "reply systemMessage"),
    "selectMessage": each("id: $_", "note systemMessage"),
    "deleteMessage": each("id: $_", "message queuedMessage systemMessage"),
    "enqueueMessage": given(
        'sessionId: $busySession, agentId: $agent, content: "new"',
        'sessionId: $busySession, content: "new", ifBusy: INTERRUPT',
        *each('sessionId: $session, content: "new", replacesId: $_', "message systemMessage"),
        'replacesId: $message, content: "new"',
        'content: "new", fileIds: [$file]',
    ),
    "regenerateMessage": each("id: $_", "lastReply"),
    "retryRun": ["id: $failedRun"],
    "cancelRun": each("id: $_", "queuedRun subrun"),
    "resolveInterrupt": given('id: $interrupt, response: "new"'),
    "completeToolCall": ['id: $pendingCall, result: "new"'],
    "cancelInterrupt": ["id: $spareInterrupt"],
    "takeOverSession": ["id: $session"],
    "assignSession": ['id: $session, assignee: "sam"'],
    "handBackSession": ["id: $session"],
    "claimGuest": ["token: $guestToken"],
    "deleteSession": ["id: $session"],
    "deleteTeam": ["id: $team"],
    "deleteAgent": ["id: $helper"],
    "deleteDocument": ["id: $document"],
    "deleteKnowledgeBase": ["id: $base"],
    "eraseOwner": ['owner: "ada"'],
    "revokeApiKey": ["id: $key"],
}

# `$taken` is an id that someone else chose first.
CLIENT_MADE_IDS = {
    "createSession": "input: {id: $taken}",
    "forkSession": "input: {id: $taken, messageId: $message}",
    "appendMessage": 'input: {id: $taken, sessionId: $session, role: USER, content: "new"}',
    "enqueueMessage": 'input: {id: $taken, content: "new"}',
}
ADMIN_MADE_IDS = {
    "createCase": 'input: {id: $taken, agentId: $agent, content: "new"}',
    "startExperiment": "input: {id: $taken, agentId: $agent, usesLiveVersion: true}",
    "createKnowledgeBase": 'input: {id: $taken, name: "new"}',
    "createDocument": 'input: {id: $taken, knowledgeBaseId: $base, title: "new", text: "new"}',
    "createSchedule": 'input: {id: $taken, agentId: $agent, content: "new", runAt: "2999-01-01T00:00:00Z"}',
    "createApiKey": "input: {id: $taken, role: ADMIN}",
}

ROOT_FIELDS = {"Query": QUERIES, "Subscription": SUBSCRIPTIONS, "Mutation": MUTATIONS}

# No user gets one of these by any path. The walk checks that too.
ADMIN_ONLY_TYPES = {
    "AgentVersion",
    *("Rollout", "AgentReport", "LabelCount", "LabelQuestion", "Labelling", "SessionLabel"),
    *("Case", "Check", "CheckVerdict", "Experiment", "ExperimentResult", "ExperimentSummary", "Difference"),
    *("ComparedReply", "ComparedCall"),
    "ApiKey",
    "AuditEntry",
    "Capabilities",
    "Provider",
    "KnowledgeBase",
    "Document",
    "Passage",
    "Schedule",
    "WebhookDelivery",
    "ModelCall",
}
