-- Instructions and tool lists that repeat from call to call. A row of model_requests names them by their digests.
CREATE TABLE request_pieces (
    tenant_id text NOT NULL,
    digest uuid NOT NULL,
    -- NULL for the tenant's own text. A piece that may hold an owner's is one session's, and goes with its latest run.
    run_id uuid,
    -- No request that was made after this names the piece, so a purge need not look for any.
    used_until timestamptz NOT NULL,
    content jsonb NOT NULL,
    PRIMARY KEY (digest, tenant_id),
    FOREIGN KEY (run_id, tenant_id) REFERENCES runs ON DELETE CASCADE
);
CREATE INDEX request_pieces_by_run ON request_pieces (run_id) WHERE run_id IS NOT NULL;
CREATE INDEX request_pieces_by_use ON request_pieces (used_until);

-- Makes sure that the pieces last as long as a request that is made now. False if one is not stored, and came without
-- its content. A shared piece is renewed an hour ahead, so that its calls neither write nor lock it meanwhile.
CREATE FUNCTION keep_request_pieces(tenant text, run uuid, pieces jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    piece record;
BEGIN
    FOR piece IN
        SELECT digest, content, CASE WHEN NOT is_shared THEN run END AS run_id,
            CASE WHEN is_shared THEN now() + interval '1 hour' ELSE now() END AS used_until
        FROM jsonb_to_recordset(pieces) given (digest uuid, is_shared boolean, content jsonb)
        WHERE NOT is_shared OR (
            SELECT used_until >= now() FROM request_pieces WHERE digest = given.digest AND tenant_id = tenant
        ) IS NOT TRUE
        ORDER BY digest
    LOOP
        IF piece.content IS NULL THEN
            UPDATE request_pieces SET run_id = piece.run_id, used_until = greatest(used_until, piece.used_until)
            WHERE digest = piece.digest AND tenant_id = tenant;
            IF NOT FOUND THEN
                RETURN false;
            END IF;
        ELSE
            INSERT INTO request_pieces AS kept (tenant_id, digest, run_id, used_until, content)
            VALUES (tenant, piece.digest, piece.run_id, piece.used_until, piece.content)
            ON CONFLICT (digest, tenant_id)
            DO UPDATE SET run_id = EXCLUDED.run_id, used_until = greatest(kept.used_until, EXCLUDED.used_until);
        END IF;
    END LOOP;
    RETURN true;
END $$;

-- Records a call before it is sent, if it may be sent. Returns "STARTED", "LEASE_LOST", "PIECE_MISSING" or a verdict
-- of the budgets. It is safe to repeat. Only 0.2.0 calls start_model_call and start_model_calls.
CREATE FUNCTION admit_model_call(
    columns jsonb, request jsonb, copies_messages boolean, pieces jsonb, most_in_flight integer
) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    started model_calls := jsonb_populate_record(NULL::model_calls, columns);
    verdict jsonb;
BEGIN
    IF started.purpose = 'TITLE' THEN
        -- A session has one job for its title, so an earlier call is from a worker that has lost that job.
        UPDATE model_calls SET finished_at = now(), error_code = 'WORKER_LOST' WHERE session_id = started.session_id
        AND tenant_id = started.tenant_id AND purpose = 'TITLE' AND finished_at IS NULL AND id <> started.id;
    END IF;
    verdict := budget_verdict(started, most_in_flight);
    IF verdict IS NOT NULL THEN
        RETURN verdict;
    END IF;
    -- The locks keep a deletion from passing over the text that is stored here.
    IF started.lease_number IS NULL THEN
        PERFORM FROM runs, messages WHERE runs.tenant_id = started.tenant_id AND runs.id = started.run_id
        AND messages.tenant_id = started.tenant_id AND messages.id = runs.prompt_id AND NOT messages.deleted FOR SHARE;
    ELSE
        PERFORM FROM runs WHERE tenant_id = started.tenant_id AND id = started.run_id
        AND lease_number = started.lease_number AND lease_expires_at IS NOT NULL
        -- A run that was claimed with its message has passed no check since it read its agent.
        AND NOT EXISTS (SELECT FROM agents WHERE tenant_id = started.tenant_id AND id = started.agent_id AND deleted)
        FOR SHARE;
    END IF;
    IF NOT FOUND THEN
        RETURN '"LEASE_LOST"';
    END IF;
    IF pieces <> '[]' THEN
        IF NOT keep_request_pieces(started.tenant_id, started.run_id, pieces) THEN
            RETURN '"PIECE_MISSING"';
        END IF;
    END IF;
    -- By name, so that a column which a later release adds gets its default.
    INSERT INTO model_calls (tenant_id, id, session_id, run_id, lease_number, owner, agent_id, model, purpose, started_at,
        input_tokens, output_tokens, cached_input_tokens, cost, usage_estimated)
    VALUES (started.tenant_id, started.id, started.session_id, started.run_id, started.lease_number, started.owner,
        started.agent_id, started.model, started.purpose, started.started_at, started.input_tokens, started.output_tokens,
        started.cached_input_tokens, started.cost, started.usage_estimated) ON CONFLICT DO NOTHING;
    INSERT INTO model_requests (tenant_id, call_id, run_id, created_at, request, copies_messages)
    VALUES (started.tenant_id, started.id, started.run_id, now(), request, copies_messages) ON CONFLICT DO NOTHING;
    RETURN '"STARTED"';
END $$;

-- admit_model_call for an array of its first four arguments. Other calls wait meanwhile, so it gives up a wait soon.
CREATE FUNCTION admit_model_calls(asked jsonb, most_in_flight integer) RETURNS jsonb[]
LANGUAGE plpgsql SET lock_timeout = '250ms' AS $$
BEGIN
    RETURN ARRAY(
        SELECT admit_model_call(one -> 0, one -> 1, (one -> 2)::boolean, one -> 3, most_in_flight)
        FROM jsonb_array_elements(asked) one
    );
END $$;
