CREATE TABLE tenants (
    id text PRIMARY KEY,
    -- The last numbered event, and the last one purged, each with its stamp.
    feed_position bigint NOT NULL DEFAULT 0,
    feed_stamp bigint NOT NULL DEFAULT 0,
    purged_position bigint NOT NULL DEFAULT 0,
    purged_stamp bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 50);

CREATE TABLE api_keys (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    name text,
    role text NOT NULL CHECK (role IN ('ADMIN', 'USER')),
    subject text NOT NULL CHECK (role = 'ADMIN' OR subject <> ''),
    prefix text NOT NULL,
    hash text NOT NULL UNIQUE,
    created_at timestamptz NOT NULL,
    revoked_at timestamptz,
    PRIMARY KEY (tenant_id, id)
);

-- Agents and teams share one set of handles, kept here in lower case.
CREATE TABLE handles (
    tenant_id text NOT NULL,
    handle text NOT NULL,
    holder_id uuid NOT NULL,
    PRIMARY KEY (tenant_id, handle),
    UNIQUE (tenant_id, holder_id)
);

-- A deleted agent stays, without its handle's entry, as the author of its messages.
CREATE TABLE agents (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    handle text NOT NULL,
    name text NOT NULL,
    model text NOT NULL,
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    description text,
    avatar text,
    instructions text,
    tools text[] NOT NULL,
    approval_tools text[] NOT NULL,
    subagent_ids uuid[] NOT NULL,
    knowledge_base_ids uuid[] NOT NULL,
    setup_scripts text[] NOT NULL,
    cleanup_scripts text[] NOT NULL,
    configuration jsonb,
    version integer NOT NULL,
    deleted boolean NOT NULL,
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX agents_by_age ON agents (tenant_id, created_at, id) WHERE NOT deleted;

-- Every version of every agent, for runs that started before an edit.
CREATE TABLE agent_versions (LIKE agents, PRIMARY KEY (tenant_id, id, version));

CREATE TABLE teams (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    handle text NOT NULL,
    name text NOT NULL,
    leader_id uuid NOT NULL,
    member_ids uuid[] NOT NULL CHECK (leader_id = ANY (member_ids)),
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    description text,
    max_handoffs integer NOT NULL CHECK (max_handoffs >= 0),
    version integer NOT NULL,
    PRIMARY KEY (tenant_id, id)
);

-- Domains, because Postgres caches their checks, where it parses a table's anew for each statement.
CREATE DOMAIN session_status AS text CHECK (VALUE IN ('IDLE', 'RUNNING', 'INTERRUPTED', 'COMPLETED', 'FAILED', 'STOPPED'));
CREATE DOMAIN message_role AS text CHECK (VALUE IN ('SYSTEM', 'USER', 'ASSISTANT'));
CREATE DOMAIN message_state AS text CHECK (VALUE IN ('QUEUED', 'DRAFT', 'STREAMING', 'COMPLETE', 'ABORTED', 'INVALID'));
CREATE DOMAIN part_kind AS text CHECK (VALUE IN ('TEXT', 'REASONING', 'TOOL_CALL', 'COMMAND', 'SUBAGENT'));
CREATE DOMAIN call_status AS text CHECK (VALUE IN ('RUNNING', 'AWAITING_INPUT', 'SUCCEEDED', 'FAILED', 'DENIED', 'ABORTED'));
CREATE DOMAIN run_kind AS text CHECK (VALUE IN ('TURN', 'HANDOFF', 'SUBAGENT'));
CREATE DOMAIN run_status AS text CHECK (VALUE IN ('QUEUED', 'RUNNING', 'INTERRUPTED', 'COMPLETED', 'FAILED', 'ABORTED'));
CREATE DOMAIN interrupt_kind AS text CHECK (VALUE IN ('APPROVAL', 'QUESTION', 'CLIENT_TOOL'));
CREATE DOMAIN interrupt_status AS text CHECK (VALUE IN ('PENDING', 'RESOLVED', 'CANCELLED', 'EXPIRED'));

-- In the tables that grow, no index offers a look-up by tenant alone. In a new database, or for a tenant newer than
-- the statistics, the planner expects a tenant to have one row, and would read all of its rows to find one by id. So
-- keys lead with the id, and an index that lists a whole tenant is partial on a condition that is always true and that
-- only those lists state (db.where.TENANT_WIDE).

-- The row is the lock for everything in the session, and the counter of its events.
CREATE TABLE sessions (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    owner text NOT NULL,
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    active_at timestamptz NOT NULL,
    title text,
    goal text,
    agent_ids uuid[] NOT NULL,
    accessible_paths text[] NOT NULL,
    metadata jsonb NOT NULL,
    status session_status NOT NULL,
    sender_key text,
    input_hash text,
    leaf_id uuid,
    last_message_id uuid,
    message_count integer NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    last_sequence integer NOT NULL,
    last_turn integer NOT NULL,
    head_run_id uuid,
    waiting_runs integer NOT NULL,
    event_number bigint NOT NULL,
    anchor_number bigint NOT NULL,
    anchor_stamp bigint NOT NULL,
    purged_number bigint NOT NULL,
    purged_stamp bigint NOT NULL,
    PRIMARY KEY (id, tenant_id)
) WITH (fillfactor = 70);
CREATE UNIQUE INDEX sessions_by_sender ON sessions (sender_key, tenant_id, owner) WHERE sender_key IS NOT NULL;
CREATE INDEX sessions_by_age ON sessions (tenant_id, created_at, id) WHERE created_at > '-infinity';
CREATE INDEX sessions_by_activity ON sessions (tenant_id, active_at, id) WHERE created_at > '-infinity';
CREATE INDEX sessions_by_owner ON sessions (tenant_id, owner, created_at, id) WHERE created_at > '-infinity';

CREATE TABLE messages (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    session_id uuid NOT NULL,
    owner text NOT NULL,
    role message_role NOT NULL,
    state message_state NOT NULL,
    created_at timestamptz NOT NULL,
    content text NOT NULL,
    revision integer NOT NULL,
    parent_id uuid,
    sequence integer,
    placed_at timestamptz,
    selected boolean NOT NULL CHECK (NOT selected OR sequence IS NOT NULL AND NOT in_subrun),
    selection_rank bigint NOT NULL,
    in_subrun boolean NOT NULL,
    deleted boolean NOT NULL CHECK (NOT deleted OR content = ''),
    agent_id uuid,
    channel text NOT NULL,
    sender text,
    in_reply_to_id uuid,
    is_team_message boolean NOT NULL,
    run_id uuid,
    metadata jsonb NOT NULL,
    input_hash text,
    announced boolean NOT NULL,
    folded_through bigint NOT NULL,
    search_terms text[],
    PRIMARY KEY (id, tenant_id),
    FOREIGN KEY (session_id, tenant_id) REFERENCES sessions ON DELETE CASCADE
);
CREATE UNIQUE INDEX messages_transcript ON messages (session_id, tenant_id, sequence) WHERE selected;
CREATE INDEX messages_tree ON messages (session_id, parent_id);
CREATE INDEX messages_by_age ON messages (tenant_id, placed_at, id) WHERE selected AND created_at > '-infinity';
CREATE INDEX messages_by_owner ON messages (tenant_id, owner, placed_at, id) WHERE selected AND created_at > '-infinity';
-- For retention, which finds the others by messages_by_age.
CREATE INDEX messages_unselected ON messages (tenant_id, coalesce(placed_at, created_at), id)
    WHERE NOT selected AND created_at > '-infinity';
CREATE INDEX messages_queued ON messages (session_id, created_at) WHERE state = 'QUEUED';
-- Tenant and owner count as two more terms, so that a search fetches nobody else's rows. No real term has a space.
CREATE INDEX messages_search ON messages USING gin ((search_terms || ARRAY['tenant ' || tenant_id, 'owner ' || owner]))
    WHERE search_terms IS NOT NULL;

-- Messages are written by upsert, under a lock on a client's id. An import takes no such lock for each of its ids,
-- so a client's message can meet one that was not yet committed when the id was checked.
CREATE FUNCTION refuse_taken_id() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    RAISE unique_violation USING CONSTRAINT = TG_NAME;
END $$;

CREATE TRIGGER messages_keep_their_input BEFORE UPDATE ON messages FOR EACH ROW
WHEN (NEW.input_hash IS NOT NULL AND NEW.input_hash IS DISTINCT FROM OLD.input_hash)
EXECUTE FUNCTION refuse_taken_id();

CREATE TABLE parts (
    tenant_id text NOT NULL,
    message_id uuid NOT NULL,
    position integer NOT NULL,
    id uuid NOT NULL,
    kind part_kind NOT NULL,
    step integer NOT NULL,
    text text NOT NULL,
    name text NOT NULL,
    call_id text NOT NULL,
    arguments jsonb,
    status call_status,
    result jsonb,
    exit_code integer,
    subrun_id uuid,
    approved boolean NOT NULL,
    started boolean NOT NULL,
    provider_data jsonb,
    outside boolean NOT NULL,
    PRIMARY KEY (message_id, tenant_id, position),
    FOREIGN KEY (message_id, tenant_id) REFERENCES messages ON DELETE CASCADE
);

CREATE TABLE runs (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    session_id uuid NOT NULL,
    owner text NOT NULL,
    kind run_kind NOT NULL,
    name text NOT NULL,
    root_id uuid NOT NULL,
    turn integer NOT NULL,
    created_at timestamptz NOT NULL,
    hop integer NOT NULL,
    status run_status NOT NULL,
    agent_id uuid,
    agent_version integer,
    provider text NOT NULL,
    prompt_id uuid,
    reply_id uuid,
    regenerates_id uuid,
    parent_id uuid,
    depth integer NOT NULL,
    outside_key text,
    origin_id uuid,
    team_id uuid,
    handoff_text text,
    handoff_limit integer,
    chain_finished boolean NOT NULL,
    dropped boolean NOT NULL,
    is_head boolean NOT NULL CHECK (NOT is_head OR parent_id IS NULL AND finished_at IS NULL),
    ready_at timestamptz,
    lease_number integer NOT NULL,
    lease_expires_at timestamptz,
    attempt integer NOT NULL,
    last_attempt integer,
    resumes boolean NOT NULL,
    steps integer NOT NULL,
    seconds_used double precision NOT NULL,
    client_tools jsonb,
    provider_state jsonb,
    error_code text CHECK (status <> 'FAILED' OR error_code IS NOT NULL),
    error_message text,
    input_tokens bigint,
    output_tokens bigint,
    started_at timestamptz,
    finished_at timestamptz CHECK ((finished_at IS NOT NULL) = (status IN ('COMPLETED', 'FAILED', 'ABORTED'))),
    CHECK (num_nonnulls(ready_at, lease_expires_at, finished_at) <= 1),
    PRIMARY KEY (id, tenant_id),
    FOREIGN KEY (session_id, tenant_id) REFERENCES sessions ON DELETE CASCADE
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);
CREATE UNIQUE INDEX runs_one_head ON runs (session_id, tenant_id) WHERE is_head;
CREATE INDEX runs_by_session ON runs (session_id, turn, hop);
CREATE INDEX runs_by_age ON runs (tenant_id, created_at, id) WHERE created_at > '-infinity';
CREATE INDEX runs_by_owner ON runs (tenant_id, owner, created_at, id) WHERE created_at > '-infinity';
CREATE INDEX runs_by_parent ON runs (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX runs_unfinished ON runs (session_id, turn, hop) WHERE finished_at IS NULL;
CREATE INDEX runs_failed ON runs (tenant_id, created_at, id) WHERE status = 'FAILED';
CREATE INDEX runs_ready ON runs (tenant_id, provider, ready_at) WHERE ready_at IS NOT NULL;
CREATE INDEX runs_leased ON runs (lease_expires_at) WHERE lease_expires_at IS NOT NULL;

CREATE TABLE interrupts (
    tenant_id text NOT NULL,
    id uuid NOT NULL,
    session_id uuid NOT NULL,
    owner text NOT NULL,
    run_id uuid NOT NULL,
    kind interrupt_kind NOT NULL,
    request jsonb NOT NULL,
    created_at timestamptz NOT NULL,
    expires_at timestamptz,
    status interrupt_status NOT NULL,
    message_id uuid,
    part_id uuid,
    outside_key text,
    delivered boolean NOT NULL,
    approved boolean,
    response jsonb,
    arguments jsonb,
    PRIMARY KEY (id, tenant_id),
    FOREIGN KEY (run_id, tenant_id) REFERENCES runs ON DELETE CASCADE
);
CREATE INDEX interrupts_by_run ON interrupts (run_id);
CREATE INDEX interrupts_pending ON interrupts (session_id) WHERE status = 'PENDING';
CREATE INDEX interrupts_expiring ON interrupts (expires_at) WHERE status = 'PENDING';

-- No foreign key: a deleted session's events stay until they are purged, so that its subscribers learn of it.
CREATE TABLE events (
    tenant_id text NOT NULL,
    session_id uuid NOT NULL,
    number bigint NOT NULL,
    stamp bigint NOT NULL,
    owner text NOT NULL,
    kind text NOT NULL,
    created_at timestamptz NOT NULL,
    subject_id uuid,
    kept_through integer,
    role text,
    completes boolean NOT NULL,
    agent_id uuid,
    channel text,
    published boolean NOT NULL,
    position bigint,
    PRIMARY KEY (session_id, tenant_id, number)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);
CREATE UNIQUE INDEX events_by_position ON events (tenant_id, position) WHERE position IS NOT NULL;
CREATE INDEX events_unnumbered ON events (tenant_id, created_at, number) WHERE published AND position IS NULL;
CREATE INDEX events_by_age ON events (created_at);

-- Token deltas share their session's numbering with events. They are narrow, and live for about a minute.
CREATE TABLE deltas (
    tenant_id text NOT NULL,
    session_id uuid NOT NULL,
    number bigint NOT NULL,
    message_id uuid NOT NULL,
    part_id uuid NOT NULL,
    revision integer NOT NULL,
    text text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (session_id, tenant_id, number)
);

-- A streaming message's stored parts, and the deltas that they don't hold yet. STABLE, so it reads the caller's snapshot.
CREATE FUNCTION live_parts(tenant text, session uuid, message uuid, folded_through bigint) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN jsonb_build_array(
        (SELECT coalesce(jsonb_agg(parts ORDER BY position), '[]') FROM parts
         WHERE tenant_id = tenant AND message_id = message),
        (SELECT coalesce(jsonb_agg(jsonb_build_array(part_id, revision, text) ORDER BY number), '[]') FROM deltas
         WHERE tenant_id = tenant AND session_id = session AND number > folded_through AND message_id = message)
    );
END $$;

-- A payload is session ids joined by commas, a space and the tenant; 100 ids stay well within NOTIFY's 8,000 bytes.
CREATE FUNCTION notify_sessions(channel text, tenant text, session_ids uuid[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    FOR start IN 1 .. coalesce(cardinality(session_ids), 0) BY 100 LOOP
        PERFORM pg_notify(channel, array_to_string(session_ids[start : start + 99], ',') || ' ' || tenant);
    END LOOP;
END $$;

-- Gives a tenant's committed events their place in its feed. False if another caller was at it and `wait` is false.
CREATE FUNCTION number_events(tenant text, wait boolean) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    head bigint;
    head_stamp bigint;
    session_ids uuid[];
BEGIN
    PERFORM FROM events WHERE tenant_id = tenant AND published AND position IS NULL ORDER BY created_at LIMIT 1;
    IF NOT FOUND THEN
        RETURN true;
    ELSIF wait THEN
        SELECT feed_position INTO head FROM tenants WHERE id = tenant FOR UPDATE;
    ELSE
        SELECT feed_position INTO head FROM tenants WHERE id = tenant FOR UPDATE SKIP LOCKED;
    END IF;
    IF head IS NULL THEN
        RETURN false;
    END IF;
    -- A statement of its own, so that its snapshot is taken under the lock. The running maximum keeps each session's
    -- order if the clock steps back.
    WITH pending AS (
        SELECT ctid AS row, session_id, number, max(created_at) OVER (PARTITION BY session_id ORDER BY number) AS at
        FROM (
            SELECT ctid, session_id, number, created_at FROM events
            WHERE tenant_id = tenant AND published AND position IS NULL ORDER BY created_at
        ) unnumbered
    ), numbered AS (
        UPDATE events SET position = head + ranked.rank
        FROM (SELECT row, row_number() OVER (ORDER BY at, number) AS rank FROM pending) ranked
        WHERE events.ctid = ranked.row
        RETURNING position, stamp, session_id
    )
    SELECT max(position), (array_agg(stamp ORDER BY position DESC))[1], array_agg(DISTINCT session_id)
    INTO head, head_stamp, session_ids FROM numbered;
    IF head IS NOT NULL THEN
        UPDATE tenants SET feed_position = head, feed_stamp = head_stamp WHERE id = tenant;
        PERFORM notify_sessions('gql_events', tenant, session_ids);
    END IF;
    RETURN true;
END $$;

-- Writes the deltas of many runs at once, and returns the runs whose deltas it took. It passes over a session that is
-- locked, and a run whose lease is no longer the writer's.
CREATE FUNCTION write_deltas(
    tenant_ids text[], session_ids uuid[], run_ids uuid[], lease_numbers integer[],
    message_ids uuid[], part_ids uuid[], revisions integer[], texts text[]
) RETURNS uuid[]
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    locked_rows tid[];
    written uuid[];
BEGIN
    SELECT array_agg(locked.ctid ORDER BY wanted.place) INTO locked_rows
    FROM unnest(tenant_ids, session_ids) WITH ORDINALITY wanted (tenant_id, id, place)
    LEFT JOIN LATERAL (
        SELECT ctid FROM sessions WHERE tenant_id = wanted.tenant_id AND id = wanted.id FOR NO KEY UPDATE SKIP LOCKED
    ) locked ON true;
    -- A statement of its own, so that leases are checked under the sessions' locks.
    WITH accepted AS (
        SELECT batch.*, row_number() OVER (PARTITION BY row ORDER BY place) AS rank,
            (SELECT event_number FROM sessions WHERE ctid = batch.row) AS base
        FROM unnest(locked_rows, tenant_ids, session_ids, run_ids, lease_numbers, message_ids, part_ids, revisions, texts)
            WITH ORDINALITY batch (row, tenant_id, session_id, run_id, lease, message_id, part_id, revision, text, place)
        WHERE row IS NOT NULL AND (
            SELECT lease_number = batch.lease AND lease_expires_at IS NOT NULL FROM runs
            WHERE tenant_id = batch.tenant_id AND id = batch.run_id
        )
    ), counted AS (
        UPDATE sessions SET event_number = ends.number
        FROM (SELECT row, max(base + rank) AS number FROM accepted GROUP BY row) ends WHERE sessions.ctid = ends.row
    ), inserted AS (
        INSERT INTO deltas (tenant_id, session_id, number, message_id, part_id, revision, text)
        SELECT tenant_id, session_id, base + rank, message_id, part_id, revision, text FROM accepted
    )
    SELECT array_agg(DISTINCT run_id) INTO written FROM accepted;
    PERFORM notify_sessions('gql_deltas', tenant_id, array_agg(DISTINCT id))
    FROM unnest(tenant_ids, session_ids) batch (tenant_id, id) WHERE written IS NOT NULL GROUP BY tenant_id;
    RETURN coalesce(written, '{}');
END $$;
