SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA tidemill;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE tidemill.schedules (
    revision bigint NOT NULL,
    next_run_at timestamp with time zone,
    skipped_count bigint NOT NULL,
    last_message bigint,
    last_run_at timestamp with time zone,
    run_count bigint DEFAULT 0 NOT NULL,
    failure_count bigint DEFAULT 0 NOT NULL,
    paused boolean NOT NULL,
    cancelled boolean NOT NULL,
    scope text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    schedule_type text NOT NULL,
    schedule_expression text NOT NULL,
    timezone text,
    definition text NOT NULL,
    last_status text,
    last_error text
);

CREATE TYPE tidemill.schedule_page AS (
	now timestamp with time zone,
	next_due timestamp with time zone,
	rows tidemill.schedules[]
);

CREATE FUNCTION tidemill.begin_run(p_id bigint, p_token bigint, p_scope text, p_name text, p_attempt integer, p_scheduled_for timestamp with time zone, p_trigger text, p_worker text) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
begin
    -- The lock keeps the lease from being taken over until the row is there for the next holder to find.
    perform from "tidemill".messages where id = p_id and lease_token = p_token and lease_until is not null for share;
    if not found then
        return false;
    end if;
    insert into "tidemill".runs (message_id, lease_token, scope, job_name, attempt, scheduled_for, trigger, worker, started_at)
    values (p_id, p_token, p_scope, p_name, p_attempt, p_scheduled_for, p_trigger, p_worker, "tidemill".clock())
    on conflict do nothing;
    return true;
end $$;

CREATE FUNCTION tidemill.cancel(p_ids bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_now constant timestamptz := "tidemill".clock();
    v_running bigint[];
    v_idle bigint[];
begin
    select array_agg(id) filter (where is_running), array_agg(id) filter (where is_running is not true)
    into v_running, v_idle
    from (select id, lease_until > v_now as is_running from "tidemill".messages where id = any(p_ids) for update) locked;
    if v_running is not null then
        update "tidemill".messages set cancel_requested = true where id = any(v_running);
        perform pg_notify('"tidemill".wakeups', 'leases');
    end if;
    perform "tidemill".end_messages(v_idle, 'cancelled', v_now), "tidemill".wake_workers();
    return v_running || v_idle;
end $$;

CREATE FUNCTION tidemill.change_waits(p_ids bigint[], p_sign integer, p_now timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_ids bigint[];
    v_times bigint[];
begin
    select array_agg(id order by id), array_agg(times order by id) into v_ids, v_times
    from (select id, count(*) as times from unnest(p_ids) id group by id) counted;
    with changed as (
        update "tidemill".messages set waiting_on = waiting_on + p_sign * v_times[width_bucket(id, v_ids)]
        where id = any(v_ids)
        returning queue, group_key, waiting_on
    )
    insert into "tidemill".turns (at, queue, group_key)
    select distinct p_now, queue, group_key from changed where waiting_on = 0 and group_key <> '';
end $$;

CREATE FUNCTION tidemill.claim(p_queues text[], p_worker text, p_token bigint, p_limit bigint, p_bytes bigint, p_lease interval, p_take_lapsed boolean, p_lapse_message text, p_groups_first boolean, p_lane_queues text[], p_lane_priorities integer[], p_lane_due_ats timestamp with time zone[], p_lane_ids bigint[]) RETURNS TABLE(id bigint, queue text, priority integer, due_at timestamp with time zone, created_at timestamp with time zone, payload text, failed_attempts integer, max_attempts integer, lapses integer, expired boolean, cancel_requested boolean, timeout_ms bigint, backoff text, group_key text, organization text, metadata text, traceparent text, progress text, report text)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
#variable_conflict use_column
declare
    v_now timestamptz := "tidemill".clock();
    -- Taken before any lock wait, which would have kept the holders from renewing too.
    v_lapsed_by constant timestamptz := case when p_take_lapsed then v_now end;
    v_picked tid[] := '{}';
    v_limited text[] := '{}';
    v_positions jsonb := '[]';
    v_retry_at timestamptz;
    v_holds_lock boolean := false;
    v_is_limited boolean;
    v_room bigint;
    v_before integer;
    v_rate record;
    v_got record;
    v_first integer;
    v_last integer;
    c record;
    q "tidemill".queues;
begin
    perform pg_advisory_xact_lock_shared("tidemill".lock_key(''));
    for c in
        select * from (
            select name, (select s from "tidemill".queues s where s.name = asked.name) as settings,
                (select at from "tidemill".turns where queue = name order by at, position limit 1) as next_turn,
                (select true from "tidemill".messages where has_slot and queue = name limit 1) as has_slots,
                name = any(p_lane_queues) or (
                    select true from "tidemill".messages
                    where queue = name and group_key = '' and waiting_on = 0 and not has_slot limit 1
                ) as has_ungrouped
            from unnest(p_queues) asked(name) offset 0
        ) seen
        where (next_turn is not null or has_slots or has_ungrouped) and (settings).paused is not true
    loop
        q := c.settings;
        q.name := c.name;
        v_is_limited := q.concurrency is not null or q.rate_limit is not null;

        if c.has_slots and p_take_lapsed then
            -- A lapsed lease is taken over in its slot.
            for v_got in
                select ctid, payload_bytes as size from "tidemill".messages
                where has_slot and queue = q.name and lease_until <= v_lapsed_by
                    and not "tidemill".is_renewed_in_a_note(id, lease_token, v_now)
                limit p_limit - cardinality(v_picked) for no key update skip locked
            loop
                v_picked := array_append(v_picked, v_got.ctid);
                p_bytes := p_bytes - v_got.size;
                exit when p_bytes <= 0;
            end loop;
        end if;
        v_before := cardinality(v_picked);
        v_room := p_limit - v_before;
        exit when v_room = 0 or p_bytes <= 0;

        if v_is_limited or c.next_turn <= v_now then
            -- Waiting for a second lock could deadlock with a claim that takes its queues in another order.
            if not v_holds_lock then
                perform pg_advisory_xact_lock("tidemill".lock_key(q.name));
            elsif not pg_try_advisory_xact_lock("tidemill".lock_key(q.name)) then
                v_retry_at := v_now;
                continue;
            end if;
            v_holds_lock := true;
            v_now := "tidemill".clock();
        end if;
        if q.concurrency is not null then
            v_room := least(v_room, q.concurrency - (
                select count(*) from "tidemill".messages where has_slot and queue = q.name));
            continue when v_room <= 0;
        end if;
        if q.rate_limit is not null then
            select * into v_rate from "tidemill".rate_room(q.name, '', q.rate_limit, q.rate_window, v_now);
            if v_rate.room <= v_room then
                v_room := v_rate.room;
                v_retry_at := least(v_retry_at, v_rate.rises_at);
            end if;
            continue when v_room <= 0;
        end if;

        if c.next_turn <= v_now then
            v_got := "tidemill".pick_from_groups(
                q, case when c.has_ungrouped then (v_room + p_groups_first::integer) / 2 else v_room end,
                p_bytes, v_now);
            v_picked := v_picked || v_got.picked;
            p_bytes := p_bytes - v_got.bytes;
            c.next_turn := (select at from "tidemill".turns where queue = q.name order by at, position limit 1);
        end if;
        if c.has_ungrouped then
            v_first := coalesce(array_position(p_lane_queues, q.name), 1);
            v_last := v_first + cardinality(array_positions(p_lane_queues, q.name)) - 1;
            v_got := "tidemill".pick(
                q.name, '', v_room - (cardinality(v_picked) - v_before), p_bytes, v_now, v_lapsed_by,
                p_lane_priorities[v_first:v_last], p_lane_due_ats[v_first:v_last], p_lane_ids[v_first:v_last]);
            v_picked := v_picked || v_got.picked;
            p_bytes := p_bytes - v_got.bytes;
            v_positions := v_positions || v_got.positions;
            v_retry_at := least(v_retry_at, v_got.next_due);
        end if;
        if cardinality(v_picked) - v_before < v_room then
            v_retry_at := least(v_retry_at, c.next_turn);
        end if;

        if v_is_limited then
            v_limited := array_append(v_limited, q.name);
        end if;
        if q.rate_limit is not null and cardinality(v_picked) > v_before then
            insert into "tidemill".starts values (v_now, cardinality(v_picked) - v_before, q.name, '');
        end if;
        exit when cardinality(v_picked) = p_limit or p_bytes <= 0;
    end loop;

    if v_picked <> '{}' then
        v_now := "tidemill".clock();
        return query
        update "tidemill".messages m set
            lease_token = p_token, lease_until = v_now + p_lease, worker = p_worker,
            has_slot = m.has_slot or m.group_key <> '' or m.queue = any(v_limited),
            lapses = m.lapses + (m.lease_until is not null)::integer,
            last_error = case when m.lease_until is null then m.last_error else p_lapse_message end,
            errors = case when m.lease_until is null then m.errors else
                "tidemill".with_incident(m.errors, 'lapse', m.failed_attempts + 1, v_now, m.worker, p_lapse_message) end
        where m.ctid = any(v_picked)
        returning m.id, m.queue, m.priority, m.due_at, m.created_at,
            coalesce(m.payload, (select l.payload from "tidemill".large_payloads l where l.message_id = m.id)),
            m.failed_attempts, m.max_attempts, m.lapses, m.expires_at <= v_now, m.cancel_requested, m.timeout_ms,
            m.backoff, nullif(m.group_key, ''), m.organization, m.metadata, m.traceparent, m.progress, null::text;
    end if;

    report := jsonb_build_object(
        'positions', v_positions,
        'retry_in_us', case when p_bytes <= 0 then 0 else (date_part('epoch', v_retry_at - v_now) * 1e6)::bigint end);
    return next;
end $$;

CREATE FUNCTION tidemill.clock() RETURNS timestamp with time zone
    LANGUAGE sql
    AS $$select clock_timestamp()$$;

CREATE FUNCTION tidemill.configure(p_queue text, p_paused boolean, p_sets_limits boolean, p_concurrency integer, p_rate_limit integer, p_rate_window interval, p_group_concurrency integer, p_group_rate_limit integer, p_group_rate_window interval) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    old "tidemill".queues;
begin
    select * into old from "tidemill".queues where name = p_queue;
    -- Every node sets its stack's limits as it starts, which should not hold up the claims of the others.
    if found and coalesce(p_paused = old.paused, true) and (not p_sets_limits or old is not distinct from row(
        p_queue, old.paused, p_concurrency, p_rate_limit, p_rate_window,
        p_group_concurrency, p_group_rate_limit, p_group_rate_window)::"tidemill".queues)
    then
        return;
    end if;

    perform pg_advisory_xact_lock("tidemill".lock_key(''));
    insert into "tidemill".queues (name) values (p_queue) on conflict do nothing;
    update "tidemill".queues set paused = coalesce(p_paused, paused) where name = p_queue;
    if p_sets_limits then
        update "tidemill".queues set
            concurrency = p_concurrency, rate_limit = p_rate_limit, rate_window = p_rate_window,
            group_concurrency = p_group_concurrency, group_rate_limit = p_group_rate_limit,
            group_rate_window = p_group_rate_window
        where name = p_queue;
        -- What is already running counts against the new limit.
        update "tidemill".messages set has_slot = true
        where coalesce(p_concurrency, p_rate_limit) is not null and queue = p_queue and group_key = ''
            and waiting_on = 0 and not has_slot and lease_until is not null;
        -- Groups that were held back by the old limits may be free now.
        insert into "tidemill".turns (at, queue, group_key)
        select "tidemill".clock(), p_queue, group_key from (
            select group_key from "tidemill".messages where has_slot and queue = p_queue and group_key <> ''
            union select group_key from "tidemill".turns where queue = p_queue
        ) held;
    end if;
    perform pg_notify('"tidemill".wakeups', 'work');
end $$;

CREATE FUNCTION tidemill.debounce(p_id bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    newer "tidemill".messages;
    older record;
begin
    select * into newer from "tidemill".messages where id = p_id;
    select id, lease_until, group_key into older from "tidemill".messages
    where queue = newer.queue and debounce_key = newer.debounce_key and id < p_id
    order by queue desc, debounce_key desc, id desc limit 1 for no key update;
    if not found then
        return p_id;
    end if;

    if older.lease_until is not null then
        update "tidemill".messages set has_children = true where id = older.id;
        update "tidemill".messages set waiting_on = 1 where id = p_id;
        insert into "tidemill".links values (older.id, p_id, true);
        return p_id;
    end if;

    delete from "tidemill".messages where id = p_id;
    delete from "tidemill".large_payloads where message_id = older.id;
    update "tidemill".large_payloads set message_id = older.id where message_id = p_id;
    update "tidemill".messages set
        payload = newer.payload, payload_bytes = newer.payload_bytes,
        priority = newer.priority, max_attempts = newer.max_attempts,
        due_at = newer.due_at, expires_at = newer.expires_at, timeout_ms = newer.timeout_ms,
        backoff = newer.backoff, organization = newer.organization, metadata = newer.metadata,
        traceparent = newer.traceparent, group_key = newer.group_key,
        place_in_group = coalesce(place_in_group, case when newer.group_key <> '' then id end),
        failed_attempts = 0, lapses = 0, errors = null, last_error = null, progress = null
    where id = older.id;
    if older.group_key not in ('', newer.group_key) then
        -- It may have been holding up the line of the group that it leaves.
        insert into "tidemill".turns (at, queue, group_key) values (newer.created_at, newer.queue, older.group_key);
    end if;
    return older.id;
end $$;

CREATE FUNCTION tidemill.delete_dead(p_ids bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_ids constant bigint[] := array(select id from "tidemill".dead_letters where id = any(p_ids) for update);
begin
    perform "tidemill".tell_children(v_ids, 'deleted', "tidemill".clock());
    perform "tidemill".forget(v_ids);
    delete from "tidemill".dead_letters where id = any(v_ids);
    return v_ids;
end $$;

CREATE FUNCTION tidemill.delete_pending(p_ids bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_now constant timestamptz := "tidemill".clock();
    v_ids constant bigint[] := array(
        select id from "tidemill".messages where id = any(p_ids) and lease_until is null for update);
begin
    -- Those that are being deleted themselves must not be cancelled on the way.
    delete from "tidemill".links where child_id = any(v_ids);
    perform "tidemill".tell_children(v_ids, 'deleted', v_now);
    perform "tidemill".forget(v_ids);
    perform "tidemill".move_out(v_ids, null, 'deleted', '{}', v_now), "tidemill".wake_workers();
    return v_ids;
end $$;

CREATE FUNCTION tidemill.due_schedules(p_scopes text[], p_offset bigint, p_limit bigint, p_max_bytes bigint) RETURNS tidemill.schedule_page
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_now constant timestamptz := "tidemill".clock();
begin
    return (
        v_now,
        (select next_run_at from "tidemill".schedules
         where not paused and next_run_at > v_now and (p_scopes is null or scope = any(p_scopes))
         order by next_run_at limit 1),
        array(
            select s from (
                select s, sum(bytes) over (rows unbounded preceding) - bytes as bytes_before from (
                    select s, octet_length(definition) as bytes from "tidemill".schedules s
                    where not paused and next_run_at <= v_now and (p_scopes is null or scope = any(p_scopes))
                    order by next_run_at, scope, name offset p_offset limit p_limit
                ) due
            ) measured where bytes_before < p_max_bytes
        )
    );
end $$;

CREATE FUNCTION tidemill.end_messages(p_ids bigint[], p_status text, p_now timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if p_ids <> '{}' then
        perform "tidemill".tell_children(("tidemill".move_out(p_ids, null, p_status, '{}', p_now)).parents, p_status, p_now);
    end if;
end $$;

CREATE FUNCTION tidemill.end_run(p_id bigint, p_token bigint, p_status text, p_error text, p_log text, p_detail text, p_handed_back boolean, p_is_failure boolean) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    ended record;
begin
    update "tidemill".runs set completed_at = "tidemill".clock(), status = p_status, error = p_error, log = p_log,
        detail = p_detail, handed_back = p_handed_back
    where message_id = p_id and lease_token = p_token and completed_at is null
    returning scope, job_name, started_at into ended;
    if not found then
        return false;
    end if;
    update "tidemill".schedules set last_run_at = ended.started_at, last_status = p_status, last_error = p_error,
        run_count = run_count + 1, failure_count = failure_count + p_is_failure::integer
    where scope = ended.scope and name = ended.job_name and not p_handed_back;
    return true;
end $$;

CREATE FUNCTION tidemill.expire(p_limit integer, p_message text) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_now constant timestamptz := "tidemill".clock();
    v_ids bigint[];
begin
    v_ids := array(
        select id from "tidemill".messages where expires_at <= v_now and lease_until is null and waiting_on + 0 = 0
        order by expires_at limit p_limit for update skip locked
    );
    if v_ids <> '{}' then
        with expired as (
            update "tidemill".messages set last_error = p_message,
                errors = "tidemill".with_incident(errors, 'failure', failed_attempts + 1, v_now, null, p_message)
            where id = any(v_ids) returning queue
        )
        insert into "tidemill".counts (queue, failures_total) select queue, count(*) from expired group by queue;
        perform "tidemill".end_messages(v_ids, 'dlq', v_now), "tidemill".wake_workers();
    end if;
    return cardinality(v_ids);
end $$;

CREATE TABLE tidemill.runs (
    id bigint NOT NULL,
    message_id bigint NOT NULL,
    lease_token bigint NOT NULL,
    scheduled_for timestamp with time zone NOT NULL,
    started_at timestamp with time zone NOT NULL,
    completed_at timestamp with time zone,
    attempt integer NOT NULL,
    handed_back boolean DEFAULT false NOT NULL,
    scope text NOT NULL COLLATE pg_catalog."C",
    job_name text NOT NULL COLLATE pg_catalog."C",
    status text DEFAULT 'running'::text NOT NULL COLLATE pg_catalog."C",
    trigger text NOT NULL,
    worker text NOT NULL,
    error text,
    log text,
    detail text
);

CREATE FUNCTION tidemill.find_runs(p_message bigint, p_scope text, p_name text, p_status text, p_before bigint, p_limit bigint) RETURNS SETOF tidemill.runs
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
begin
    if p_message is not null then
        return query
        with attempts as materialized (select * from "tidemill".runs where message_id = p_message)
        select * from attempts
        where (p_scope is null or (scope = p_scope and job_name = p_name)) and (p_status is null or status = p_status)
            and id < p_before
        order by id desc limit p_limit;
    elsif p_scope is not null then
        return query select * from "tidemill".runs
        where (scope, job_name, id) < (p_scope, p_name, p_before) and (scope, job_name) >= (p_scope, p_name)
            and (p_status is null or status = p_status)
        order by scope desc, job_name desc, id desc limit p_limit;
    elsif p_status is not null then
        return query select * from "tidemill".runs where (status, id) < (p_status, p_before) and status >= p_status
        order by status desc, id desc limit p_limit;
    else
        return query select * from "tidemill".runs where id < p_before order by id desc limit p_limit;
    end if;
end $$;

CREATE FUNCTION tidemill.forget(p_ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    delete from "tidemill".idempotency_keys where ctid = any(array(
        select (
            select k.ctid from "tidemill".idempotency_keys k
            where k.queue = m.queue and k.key = m.idempotency_key and k.message_id = m.id
        ) from "tidemill".all_messages m where id = any(p_ids) and idempotency_key is not null
    ));
    delete from "tidemill".links where parent_id = any(p_ids);
    delete from "tidemill".links where child_id = any(p_ids);
    delete from "tidemill".large_payloads where message_id = any(p_ids);
end $$;

CREATE FUNCTION tidemill.is_renewed_in_a_note(p_id bigint, p_token bigint, p_at timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql STABLE
    AS $$
begin
    return exists (
        select from "tidemill".notes
        where kind = 'lease' and key = p_id::text and value = p_token::text and expires_at > p_at
    );
end $$;

CREATE FUNCTION tidemill.keep(p_values anyarray, p_kept boolean[]) RETURNS anyarray
    LANGUAGE sql
    AS $$
    select array(select value from unnest(p_values) with ordinality u(value, i) where p_kept[i])
$$;

CREATE FUNCTION tidemill.link(p_children bigint[], p_parents bigint[], p_now timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_unseen bigint[] := array(select distinct id from unnest(p_parents) id order by id);
    v_open bigint[] := '{}';
    v_completed bigint[];
    v_cancelled bigint;
    v_held bigint[];
begin
    -- A parent may move between tables while we look, so one miss proves nothing.
    for pass in 1..3 loop
        -- The write makes the parent's outcome wait for this transaction, and so see the new links.
        with live as (update "tidemill".messages set has_children = true where id = any(v_unseen) returning id),
        dead as (update "tidemill".dead_letters set has_children = true where id = any(v_unseen) returning id)
        select v_open || array(select id from live union all select id from dead) into v_open;

        -- The lock keeps a sweep from deleting a parent whose result the child will read.
        select array_agg(id), min(id) filter (where status = 'cancelled') into v_completed, v_cancelled
        from (select id, status from "tidemill".history where id = any(v_unseen) for key share) ended;
        if v_cancelled is not null then
            raise 'the parent % was cancelled', v_cancelled using errcode = 'TM409', detail = v_cancelled;
        end if;

        v_unseen := array(select unnest(v_unseen) except select unnest(v_open || v_completed) order by 1);
        exit when v_unseen = '{}';
    end loop;
    if v_unseen <> '{}' then
        raise 'no message has the id %', v_unseen[1] using errcode = 'TM404', detail = v_unseen[1];
    end if;

    v_open := array(select unnest(v_open) order by 1);
    with linked as (
        insert into "tidemill".links select distinct parent, child, false from unnest(p_parents, p_children) u(parent, child)
        returning parent_id, child_id
    )
    select array_agg(child_id) into v_held from linked where parent_id = v_open[width_bucket(parent_id, v_open)];
    perform "tidemill".change_waits(v_held, 1, p_now);
end $$;

CREATE FUNCTION tidemill.list_schedules(p_scope text, p_name text, p_after_scope text, p_after_name text, p_limit bigint) RETURNS tidemill.schedule_page
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    page "tidemill".schedule_page := ("tidemill".clock(), null, null);
begin
    if p_scope is not null then
        page.rows := array(
            select s from "tidemill".schedules s
            where scope = p_scope and scope >= p_after_scope and (p_name is null or name = p_name)
                and name > case when p_after_scope = p_scope then p_after_name else '' end
            order by name limit p_limit);
    elsif p_name is not null then
        page.rows := array(
            select s from "tidemill".schedules s
            where scope > '' and name = p_name and (scope, name) > (p_after_scope, p_after_name)
            order by scope limit p_limit);
    else
        page.rows := array(
            select s from "tidemill".schedules s where scope > '' and (scope, name) > (p_after_scope, p_after_name)
            order by scope, name limit p_limit);
    end if;
    return page;
end $$;

CREATE FUNCTION tidemill.lock_debounce_keys(p_queues text[], p_keys text[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_rows tid[];
begin
    with locked as (
        insert into "tidemill".debounce_locks
        select p_queues[i], p_keys[i] from generate_subscripts(p_keys, 1) i
        where p_keys[i] is not null
        order by p_keys[i] collate "C", p_queues[i] collate "C"
        on conflict do nothing
        returning ctid
    )
    select array_agg(ctid) into v_rows from locked;
    delete from "tidemill".debounce_locks where ctid = any(v_rows);
end $$;

CREATE FUNCTION tidemill.lock_key(p_queue text) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$
    select hashtextextended('"tidemill".queues ' || p_queue, 0)
$$;

CREATE FUNCTION tidemill.look_behind(p_queue text, p_priority integer, p_due_at timestamp with time zone, p_id bigint, p_how_far interval, OUT found_due_at timestamp with time zone, OUT found_id bigint, OUT is_cheap boolean) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_now constant timestamptz := "tidemill".clock();
    v_work constant bigint := "tidemill".scan_work();
begin
    select due_at, id into found_due_at, found_id from "tidemill".messages
    where queue = p_queue and group_key = '' and waiting_on = 0 and not has_slot and priority = p_priority
        and due_at >= coalesce(p_due_at - p_how_far, '-infinity') and (due_at, id) < (p_due_at, p_id)
        and (lease_until is null or lease_until <= v_now)
    order by due_at, id limit 1;
    is_cheap := "tidemill".scan_work() - v_work < 250;
end $$;

CREATE FUNCTION tidemill.move_out(p_ids bigint[], p_tokens bigint[], p_status text, p_results text[], p_now timestamp with time zone, OUT moved bigint[], OUT parents bigint[], OUT freed_slot boolean) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    q record;
begin
    moved := '{}';
    parents := '{}';
    freed_slot := false;
    for q in
        with gone as (
            delete from "tidemill".messages
            where id = any(p_ids) and (p_tokens is null or
                lease_token = p_tokens[width_bucket(id, (select p_ids[:]))]
                and lease_until is not null and not cancel_requested)
            returning *
        ), kept as (
            insert into "tidemill".history
            select *, p_status, p_now, case when p_results <> '{}' then p_results[width_bucket(id, p_ids)] end
            from gone where p_status in ('completed', 'cancelled')
        ), buried as (
            insert into "tidemill".dead_letters select *, p_status, p_now from gone where p_status in ('failed', 'dlq')
        )
        select queue, array_agg(id) as ids, array_agg(id) filter (where has_children) as parents,
            array_agg(group_key) filter (where group_key <> '') as groups, bool_or(has_slot) as had_slot
        from gone group by queue
    loop
        moved := moved || q.ids;
        parents := parents || q.parents;
        freed_slot := freed_slot or q.had_slot;
        if p_status = 'completed' then
            insert into "tidemill".counts (queue, completed, completed_total)
            values (q.queue, cardinality(q.ids), cardinality(q.ids));
        elsif p_status = 'cancelled' then
            insert into "tidemill".counts (queue, cancelled) values (q.queue, cardinality(q.ids));
        end if;
        if q.groups is not null then
            insert into "tidemill".turns (at, queue, group_key)
            select p_now, q.queue, name from unnest(q.groups) with ordinality u(name, i) group by name order by min(i);
        end if;
    end loop;
end $$;

CREATE FUNCTION tidemill.pick(p_queue text, p_group text, p_limit bigint, p_bytes bigint, p_now timestamp with time zone, p_lapsed_by timestamp with time zone, p_priorities integer[], p_due_ats timestamp with time zone[], p_ids bigint[], OUT picked tid[], OUT bytes bigint, OUT next_due timestamp with time zone, OUT positions jsonb) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    v_known integer := 1;
    v_previous bigint := -2147483649;
    v_resumed boolean;
    v_work bigint;
    v_priority integer;
    v_from_due timestamptz;
    v_from_id bigint;
    v_got record;
    v_ran_dry boolean;
begin
    picked := '{}';
    bytes := 0;
    positions := '[]';
    while cardinality(picked) < p_limit and bytes < p_bytes loop
        v_work := "tidemill".scan_work();
        select priority, due_at, id into v_priority, v_from_due, v_from_id from "tidemill".messages
        where queue = p_queue and group_key = p_group and waiting_on = 0 and not has_slot
            and priority > v_previous and priority < coalesce(p_priorities[v_known], 2147483648)
        order by priority, due_at, id limit 1;
        v_resumed := not found;
        if v_resumed then
            v_priority := p_priorities[v_known];
            exit when v_priority is null;
            v_from_due := p_due_ats[v_known];
            v_from_id := p_ids[v_known];
            v_known := v_known + 1;
        end if;
        v_previous := v_priority;

        -- `summed` is read only as far as it is needed, so rows past the limit on bytes are not locked.
        with summed as materialized (
            select *, row_number() over so_far as count, sum(payload_bytes) over so_far as bytes_so_far from (
                select ctid as address, due_at, id, payload_bytes from "tidemill".messages
                where queue = p_queue and group_key = p_group and waiting_on = 0 and not has_slot
                    and priority = v_priority and (due_at, id) >= (v_from_due, v_from_id) and due_at <= p_now
                    and (lease_until is null
                        or lease_until <= p_lapsed_by and not "tidemill".is_renewed_in_a_note(id, lease_token, p_now))
                order by due_at, id limit p_limit - cardinality(picked)
                for no key update skip locked
            ) locked window so_far as (rows unbounded preceding)
        )
        select coalesce(array_agg(address), '{}') as rows, coalesce(max(bytes_so_far), 0) as bytes,
            max(due_at) as last_due, (array_agg(id))[count(*)] as last_id
        into v_got from (
            select * from summed limit (select count from summed where bytes_so_far >= p_bytes - bytes limit 1)
        ) taken;
        picked := picked || v_got.rows;
        bytes := bytes + v_got.bytes;

        v_ran_dry := cardinality(picked) < p_limit and bytes < p_bytes;
        if v_resumed or "tidemill".scan_work() - v_work - cardinality(v_got.rows) > 500 then
            -- A publish takes its time before it commits, so the last few milliseconds are read again.
            if v_ran_dry or v_got.last_due > p_now - interval '20 ms' then
                v_got.last_due := p_now - interval '20 ms';
                v_got.last_id := 0;
            end if;
            positions := positions || jsonb_build_object(
                'queue', p_queue, 'priority', v_priority, 'due_at', v_got.last_due, 'id', v_got.last_id);
        end if;
        if v_ran_dry then
            next_due := least(next_due, (
                select due_at from "tidemill".messages
                where queue = p_queue and group_key = p_group and waiting_on = 0 and not has_slot
                    and priority = v_priority and due_at > p_now
                order by due_at, id limit 1
            ));
        end if;
    end loop;
end $$;

CREATE TABLE tidemill.queues (
    name text NOT NULL COLLATE pg_catalog."C",
    paused boolean DEFAULT false NOT NULL,
    concurrency integer,
    rate_limit integer,
    rate_window interval,
    group_concurrency integer,
    group_rate_limit integer,
    group_rate_window interval
);

CREATE FUNCTION tidemill.pick_from_groups(q tidemill.queues, p_limit bigint, p_bytes bigint, p_now timestamp with time zone, OUT picked tid[], OUT bytes bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    v_waiting text[];
    g record;
    v_got record;
    v_share bigint;
    v_count integer;
    v_next timestamptz;
    v_served text[] := '{}';
    v_counts integer[] := '{}';
    v_nexts timestamptz[] := '{}';
    v_stale tid[] := '{}';
begin
    picked := '{}';
    bytes := 0;
    -- Each group's first turn. A few more than needed, as some groups will turn out to have nothing.
    v_waiting := array(
        select group_key from (
            select group_key, position from "tidemill".turns where queue = q.name and at <= p_now
            order by at, position limit p_limit + 2000
        ) t
        where position = (
            select position from "tidemill".turns
            where group_key <> '' and group_key = t.group_key and queue = q.name order by at, position limit 1
        )
        limit 16 + case when q.group_concurrency = 1 then p_limit else least(p_limit, 200) end
    );

    -- One statement reads the turns and the messages, so a turn is never dropped before what caused it is seen.
    for g in
        select name, turns, rate.room as rate_room, rate.rises_at, slots.room as slot_room, head.*,
            -- The groups, from this one on, among which the rest of the claim is shared.
            count(sharer.is_open) over (rows between current row and unbounded following) as sharers
        from unnest(v_waiting) name,
        lateral (select array(
            select ctid from "tidemill".turns where group_key <> '' and group_key = name and queue = q.name
        ) as turns offset 0) seen,
        lateral "tidemill".rate_room(q.name, name, q.group_rate_limit, q.group_rate_window, p_now) rate,
        lateral (
            select q.group_concurrency - count(*) as room from "tidemill".messages
            where q.group_concurrency is not null and has_slot and queue = q.name and group_key = name
        ) slots
        left join lateral (
            select ctid as head, due_at as head_due, payload_bytes as head_size from "tidemill".messages
            where q.group_concurrency = 1 and slots.room > 0 and queue = q.name and group_key = name
                and place_in_group is not null and waiting_on = 0 and not has_slot
            order by place_in_group limit 1
        ) head on true
        left join lateral (
            select true as is_open from "tidemill".messages
            where q.group_concurrency is distinct from 1 and least(slots.room, rate.room, 1) = 1
                and queue = q.name and group_key = name and waiting_on = 0 and not has_slot
            limit 1
        ) sharer on true
    loop
        exit when cardinality(picked) >= p_limit or bytes >= p_bytes;
        v_count := 0;
        if g.slot_room <= 0 then
            -- The outcome that frees a slot brings the next turn.
            v_next := null;
        elsif g.rate_room <= 0 then
            v_next := g.rises_at;
        elsif q.group_concurrency = 1 then
            v_next := g.head_due;
            if g.head_due <= p_now then
                v_next := null;
                v_count := 1;
                picked := array_append(picked, g.head);
                bytes := bytes + g.head_size;
            end if;
        else
            -- In a large claim a group gets several at a turn, which costs far less than a turn for each.
            v_share := greatest((p_limit - cardinality(picked) - 1) / greatest(g.sharers, 1) + 1, p_limit / 100);
            v_share := least(v_share, p_limit - cardinality(picked), g.slot_room, g.rate_room);
            v_got := "tidemill".pick(q.name, g.name, v_share, p_bytes - bytes, p_now, null, '{}', '{}', '{}');
            v_count := cardinality(v_got.picked);
            picked := array_cat(picked, v_got.picked);
            bytes := bytes + v_got.bytes;
            v_next := case
                when v_count = g.slot_room then null
                when v_count > 0 then p_now
                -- A due message that another transaction has locked must not cost the group its turn.
                when (
                    select true from "tidemill".messages
                    where queue = q.name and group_key = g.name and waiting_on = 0 and not has_slot and due_at <= p_now
                    order by priority, due_at, id limit 1
                ) then p_now + interval '20 ms'
                else v_got.next_due
            end;
        end if;
        v_served := array_append(v_served, g.name);
        v_counts := array_append(v_counts, v_count);
        v_nexts := array_append(v_nexts, v_next);
        v_stale := array_cat(v_stale, g.turns);
    end loop;

    if q.group_concurrency = 1 then
        -- A head that is locked or has changed is not skipped: its whole group waits a moment.
        select array_agg(ctid) as rows, array_agg(group_key) as groups into v_got from (
            select ctid, group_key from "tidemill".messages where ctid = any(picked) and lease_until is null
            for no key update skip locked
        ) locked;
        if v_got.rows is null or cardinality(v_got.rows) < cardinality(picked) then
            for i in 1..cardinality(v_served) loop
                continue when v_counts[i] = 0 or v_served[i] = any(v_got.groups);
                v_counts[i] := 0;
                v_nexts[i] := p_now + interval '20 ms';
            end loop;
        end if;
        picked := coalesce(v_got.rows, '{}');
    end if;

    delete from "tidemill".turns where ctid = any(v_stale);
    insert into "tidemill".turns (at, queue, group_key)
    select next, q.name, name from unnest(v_served, v_nexts) u(name, next) where next is not null;
    if q.group_rate_limit is not null then
        insert into "tidemill".starts
        select p_now, count, q.name, name from unnest(v_served, v_counts) u(name, count) where count > 0;
    end if;
end $$;

CREATE FUNCTION tidemill.publish(queue text, payload anycompatible, delay interval DEFAULT NULL::interval, scheduled_for timestamp with time zone DEFAULT NULL::timestamp with time zone, priority integer DEFAULT 100, attempts integer DEFAULT 3, timeout interval DEFAULT NULL::interval, expires_after interval DEFAULT NULL::interval, idempotency_key text DEFAULT NULL::text, idempotency_window interval DEFAULT '24:00:00'::interval, debounce_key text DEFAULT NULL::text, group_key text DEFAULT NULL::text, after bigint[] DEFAULT '{}'::bigint[], organization text DEFAULT NULL::text, metadata jsonb DEFAULT NULL::jsonb, traceparent text DEFAULT NULL::text) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
declare
    v_payload constant text := payload::text::json;
    v_fault constant text := case
        when queue is null or v_payload is null or priority is null or attempts is null or idempotency_window is null
            then 'queue, payload, priority, attempts and idempotency_window cannot be null'
        when '' in (queue, idempotency_key, debounce_key, group_key, organization, traceparent)
            or greatest(length(queue), length(idempotency_key), length(debounce_key), length(group_key),
                length(organization), length(traceparent)) > 255
            then 'names and keys have 1 to 255 characters'
        when greatest(octet_length(v_payload), octet_length(metadata::text)) > 1048576
            then 'the payload or metadata is over the limit of 1048576 bytes'
        when attempts not between 1 and 1000000 then 'attempts is not between 1 and 1000000'
        when delay < '0' or least(timeout, expires_after) < '1 ms'
            or greatest(delay, timeout, expires_after) > '100 years'
            then 'a delay is 0 to 100 years long, a timeout or expiry 1 ms to 100 years'
        when scheduled_for not between '0001-01-01 UTC' and '9999-12-31 UTC'
            then 'scheduled_for is not in the years 1 to 9999'
        when jsonb_typeof(metadata) <> 'object' then 'metadata must be a JSON object'
        when debounce_key is not null and (idempotency_key is not null or after <> '{}')
            then 'a debounce key cannot be combined with an idempotency key or parents'
        when scheduled_for is null and delay >= expires_after
            then 'the message would expire before its delay is over'
        when (0 < all(after)) is not true then 'after must be an array of message ids'
    end;
begin
    if v_fault is not null then
        raise 'cannot publish: %', v_fault using errcode = 'invalid_parameter_value';
    end if;
    return ("tidemill".store(
        array[queue], array[v_payload], array[priority], array[attempts],
        array[(date_part('epoch', delay) * 1e6)::bigint], array[scheduled_for],
        array[(date_part('epoch', expires_after) * 1e6)::bigint], array[(date_part('epoch', timeout) * 1e3)::bigint],
        '{}', array_remove(array[idempotency_key], null), array_remove(array[debounce_key], null),
        array_remove(array[group_key], null), array[organization], array[metadata::text], array[traceparent],
        array_fill(1, array[cardinality(after)]), after, idempotency_window, null
    )).ids[1];
end $$;

CREATE FUNCTION tidemill.rate_room(p_queue text, p_group text, p_limit integer, p_window interval, p_now timestamp with time zone) RETURNS TABLE(room bigint, rises_at timestamp with time zone)
    LANGUAGE sql STABLE
    AS $$
    select p_limit - coalesce(sum(count), 0), coalesce(min(at), p_now) + p_window from "tidemill".starts
    where p_limit is not null and queue = p_queue and group_key = p_group and at > p_now - p_window
$$;

CREATE FUNCTION tidemill.read_schedules(p_scopes text[], p_names text[]) RETURNS tidemill.schedule_page
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
begin
    return ("tidemill".clock(), null::timestamptz, array(
        select s from unnest(p_scopes, p_names) wanted(scope, name),
            -- The limit keeps this a look-up for each id rather than a join.
            lateral (select s from "tidemill".schedules s where s.scope = wanted.scope and s.name = wanted.name limit 1) one
    ));
end $$;

CREATE TABLE tidemill.dead_letters (
    id bigint NOT NULL,
    created_at timestamp with time zone NOT NULL,
    due_at timestamp with time zone NOT NULL,
    lease_token bigint,
    lease_until timestamp with time zone,
    expires_at timestamp with time zone,
    timeout_ms bigint,
    place_in_group bigint,
    payload_bytes integer NOT NULL,
    priority integer NOT NULL,
    max_attempts integer NOT NULL,
    failed_attempts integer NOT NULL,
    lapses integer NOT NULL,
    waiting_on integer NOT NULL,
    has_slot boolean NOT NULL,
    has_children boolean NOT NULL,
    cancel_requested boolean NOT NULL,
    worker text,
    queue text NOT NULL COLLATE pg_catalog."C",
    group_key text NOT NULL COLLATE pg_catalog."C",
    payload text,
    idempotency_key text COLLATE pg_catalog."C",
    debounce_key text COLLATE pg_catalog."C",
    organization text,
    metadata text,
    backoff text,
    traceparent text,
    progress text,
    last_error text,
    errors jsonb,
    status text NOT NULL,
    ended_at timestamp with time zone NOT NULL,
    result text
);

CREATE TABLE tidemill.history (
    id bigint NOT NULL,
    created_at timestamp with time zone NOT NULL,
    due_at timestamp with time zone NOT NULL,
    lease_token bigint,
    lease_until timestamp with time zone,
    expires_at timestamp with time zone,
    timeout_ms bigint,
    place_in_group bigint,
    payload_bytes integer NOT NULL,
    priority integer NOT NULL,
    max_attempts integer NOT NULL,
    failed_attempts integer NOT NULL,
    lapses integer NOT NULL,
    waiting_on integer NOT NULL,
    has_slot boolean NOT NULL,
    has_children boolean NOT NULL,
    cancel_requested boolean NOT NULL,
    worker text,
    queue text NOT NULL COLLATE pg_catalog."C",
    group_key text NOT NULL COLLATE pg_catalog."C",
    payload text,
    idempotency_key text COLLATE pg_catalog."C",
    debounce_key text COLLATE pg_catalog."C",
    organization text,
    metadata text,
    backoff text,
    traceparent text,
    progress text,
    last_error text,
    errors jsonb,
    status text NOT NULL,
    ended_at timestamp with time zone NOT NULL,
    result text
);

CREATE TABLE tidemill.messages (
    id bigint NOT NULL,
    created_at timestamp with time zone NOT NULL,
    due_at timestamp with time zone NOT NULL,
    lease_token bigint,
    lease_until timestamp with time zone,
    expires_at timestamp with time zone,
    timeout_ms bigint,
    place_in_group bigint,
    payload_bytes integer NOT NULL,
    priority integer NOT NULL,
    max_attempts integer NOT NULL,
    failed_attempts integer DEFAULT 0 NOT NULL,
    lapses integer DEFAULT 0 NOT NULL,
    waiting_on integer DEFAULT 0 NOT NULL,
    has_slot boolean DEFAULT false NOT NULL,
    has_children boolean DEFAULT false NOT NULL,
    cancel_requested boolean DEFAULT false NOT NULL,
    worker text,
    queue text NOT NULL COLLATE pg_catalog."C",
    group_key text NOT NULL COLLATE pg_catalog."C",
    payload text,
    idempotency_key text COLLATE pg_catalog."C",
    debounce_key text COLLATE pg_catalog."C",
    organization text,
    metadata text,
    backoff text,
    traceparent text,
    progress text,
    last_error text,
    errors jsonb
)
WITH (fillfactor='45', autovacuum_vacuum_scale_factor='0.05', autovacuum_vacuum_cost_delay='0');

CREATE VIEW tidemill.all_messages AS
 SELECT 'live'::text AS store,
    m.id,
    m.created_at,
    m.due_at,
    m.lease_token,
    m.lease_until,
    m.expires_at,
    m.timeout_ms,
    m.place_in_group,
    m.payload_bytes,
    m.priority,
    m.max_attempts,
    m.failed_attempts,
    m.lapses,
    m.waiting_on,
    m.has_slot,
    m.has_children,
    m.cancel_requested,
    m.worker,
    m.queue,
    m.group_key,
    m.payload,
    m.idempotency_key,
    m.debounce_key,
    m.organization,
    m.metadata,
    m.backoff,
    m.traceparent,
    m.progress,
    m.last_error,
    m.errors,
        CASE
            WHEN (m.lease_until IS NULL) THEN 'pending'::text
            ELSE 'running'::text
        END AS status,
    NULL::timestamp with time zone AS ended_at,
    NULL::text AS result
   FROM tidemill.messages m
UNION ALL
 SELECT 'dead'::text AS store,
    d.id,
    d.created_at,
    d.due_at,
    d.lease_token,
    d.lease_until,
    d.expires_at,
    d.timeout_ms,
    d.place_in_group,
    d.payload_bytes,
    d.priority,
    d.max_attempts,
    d.failed_attempts,
    d.lapses,
    d.waiting_on,
    d.has_slot,
    d.has_children,
    d.cancel_requested,
    d.worker,
    d.queue,
    d.group_key,
    d.payload,
    d.idempotency_key,
    d.debounce_key,
    d.organization,
    d.metadata,
    d.backoff,
    d.traceparent,
    d.progress,
    d.last_error,
    d.errors,
    d.status,
    d.ended_at,
    d.result
   FROM tidemill.dead_letters d
UNION ALL
 SELECT 'history'::text AS store,
    h.id,
    h.created_at,
    h.due_at,
    h.lease_token,
    h.lease_until,
    h.expires_at,
    h.timeout_ms,
    h.place_in_group,
    h.payload_bytes,
    h.priority,
    h.max_attempts,
    h.failed_attempts,
    h.lapses,
    h.waiting_on,
    h.has_slot,
    h.has_children,
    h.cancel_requested,
    h.worker,
    h.queue,
    h.group_key,
    h.payload,
    h.idempotency_key,
    h.debounce_key,
    h.organization,
    h.metadata,
    h.backoff,
    h.traceparent,
    h.progress,
    h.last_error,
    h.errors,
    h.status,
    h.ended_at,
    h.result
   FROM tidemill.history h;

CREATE TABLE tidemill.large_payloads (
    message_id bigint NOT NULL,
    payload text NOT NULL
);

CREATE VIEW tidemill.sys_job_queue AS
 SELECT all_messages.id,
    all_messages.queue,
    COALESCE(all_messages.payload, ( SELECT large_payloads.payload
           FROM tidemill.large_payloads
          WHERE (large_payloads.message_id = all_messages.id))) AS payload_json,
    all_messages.status,
    all_messages.priority,
    (all_messages.failed_attempts + ((all_messages.status = ANY (ARRAY['running'::text, 'completed'::text])))::integer) AS attempts,
    all_messages.max_attempts,
    all_messages.lapses,
    all_messages.created_at,
    all_messages.due_at AS scheduled_for,
    all_messages.ended_at AS completed_at,
    all_messages.expires_at,
        CASE
            WHEN (all_messages.status = 'running'::text) THEN all_messages.worker
            ELSE NULL::text
        END AS locked_by,
        CASE
            WHEN (all_messages.status = 'running'::text) THEN all_messages.lease_until
            ELSE NULL::timestamp with time zone
        END AS locked_until,
    (all_messages.cancel_requested AND (all_messages.status = 'running'::text)) AS cancel_requested,
        CASE
            WHEN (all_messages.store = 'live'::text) THEN all_messages.waiting_on
            ELSE 0
        END AS waiting_on,
    all_messages.last_error,
    COALESCE((all_messages.errors)::text, '[]'::text) AS errors,
    all_messages.backoff,
    all_messages.timeout_ms,
    all_messages.idempotency_key,
    all_messages.debounce_key,
    NULLIF(all_messages.group_key, ''::text) AS group_key,
    all_messages.organization,
    all_messages.metadata,
    all_messages.traceparent,
    all_messages.progress,
    all_messages.result
   FROM tidemill.all_messages;

CREATE FUNCTION tidemill.records(p_ids bigint[]) RETURNS SETOF tidemill.sys_job_queue
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
begin
    return query select * from "tidemill".sys_job_queue where id = any(p_ids) order by id;
end $$;

CREATE FUNCTION tidemill.renew(p_ids bigint[], p_tokens bigint[], p_lease interval, OUT held bigint[], OUT cancelled bigint[]) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_until timestamptz;
    v_rows tid[];
begin
    -- Waiting for a row that a caller's transaction has locked would let the other leases lapse.
    v_rows := array(
        select ctid from "tidemill".messages
        where id = any(p_ids) and lease_token = p_tokens[width_bucket(id, p_ids)] and lease_until is not null
        for no key update skip locked
    );
    v_until := "tidemill".clock() + p_lease;
    update "tidemill".messages set lease_until = v_until where ctid = any(v_rows);
    select array_agg(id), array_agg(id) filter (where cancel_requested) into held, cancelled from "tidemill".messages
    where id = any(p_ids) and lease_token = p_tokens[width_bucket(id, p_ids)] and lease_until is not null;
    if cardinality(held) > cardinality(v_rows) then
        -- Such a row is renewed in a note, or it could be taken over the moment that its lock goes.
        insert into "tidemill".notes
        select 'lease', id::text, lease_token::text, v_until from "tidemill".messages
        where id = any(held) and lease_token = p_tokens[width_bucket(id, p_ids)] and lease_until < v_until
        on conflict (kind, key) do update set value = excluded.value, expires_at = excluded.expires_at;
    end if;
end $$;

CREATE FUNCTION tidemill.replay(p_ids bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_now constant timestamptz := "tidemill".clock();
    v_replayed bigint[];
begin
    with revived as (
        delete from "tidemill".dead_letters where id = any(p_ids) returning *
    ), stored as (
        insert into "tidemill".messages (
            id, created_at, due_at, lease_token, timeout_ms, place_in_group, priority, max_attempts, has_children,
            queue, group_key, payload_bytes, payload, idempotency_key, debounce_key, organization, metadata, backoff,
            traceparent, progress, errors
        )
        select id, created_at, v_now, lease_token, timeout_ms,
            -- A debounced message may yet be moved into a group.
            case when group_key <> '' or debounce_key is not null then nextval('"tidemill".message_ids') end,
            priority, max_attempts, has_children,
            queue, group_key, payload_bytes, payload, idempotency_key, debounce_key, organization, metadata, backoff,
            traceparent, progress, errors
        from revived order by id
        returning id, queue, group_key
    ), turned as (
        insert into "tidemill".turns (at, queue, group_key)
        select distinct v_now, queue, group_key from stored where group_key <> ''
    )
    select array_agg(id) into v_replayed from stored;
    perform "tidemill".wake_workers();
    return v_replayed;
end $$;

CREATE FUNCTION tidemill.save_progress(p_id bigint, p_token bigint, p_progress text) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
begin
    update "tidemill".messages set progress = p_progress, lapses = case when progress = p_progress then lapses else 0 end
    where id = p_id and lease_token = p_token and lease_until is not null;
    return found;
end $$;

CREATE FUNCTION tidemill.scan_work() RETURNS bigint
    LANGUAGE sql
    AS $$
    select pg_stat_get_xact_tuples_returned('"tidemill".messages_due'::regclass)
        + 10 * pg_stat_get_xact_blocks_fetched('"tidemill".messages_due'::regclass)
$$;

CREATE FUNCTION tidemill.settle(p_ids bigint[], p_tokens bigint[], p_results text[], p_statuses text[], p_incidents text[], p_errors text[], p_uses_attempt boolean[], p_delays_us bigint[], p_lock_timeout text, p_skip_locked boolean, OUT refused bigint[], OUT verdicts text[], OUT freed_work boolean, OUT released_children boolean) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_now constant timestamptz := "tidemill".clock();
    v_tokens bigint[] := p_tokens;
    v_completing bigint[];
    v_busy bigint[] := '{}';
    v_applied bigint[];
    v_done record;
    v_other record;
begin
    if p_lock_timeout is not null then
        perform set_config('lock_timeout', p_lock_timeout, true);
    end if;
    if p_skip_locked then
        v_busy := array(
            select id from "tidemill".messages where id = any(p_ids) and lease_token = p_tokens[width_bucket(id, p_ids)]
            except select id from (select id from "tidemill".messages where id = any(p_ids) for update skip locked) locked
        );
        -- A parent's outcome also changes its children.
        v_busy := v_busy || array(
            select parent_id from "tidemill".links where parent_id = any(p_ids)
                and (select true from "tidemill".messages where id = child_id)
                and (select true from "tidemill".messages where id = child_id for no key update skip locked) is null
        );
        -- Without its token an outcome matches no row.
        v_tokens := array(select case when id <> all(v_busy) then token end from unnest(p_ids, p_tokens) u(id, token));
    end if;

    v_completing := case when p_statuses = '{}' then v_tokens else
        array(select case when status is null then token end from unnest(v_tokens, p_statuses) u(token, status)) end;
    v_done := "tidemill".move_out(p_ids, v_completing, 'completed', p_results, v_now);
    v_applied := v_done.moved;
    released_children := v_done.parents <> '{}';
    freed_work := v_done.freed_slot or released_children;
    if released_children then
        perform "tidemill".tell_children(v_done.parents, 'completed', v_now);
    end if;

    if p_statuses <> '{}' then
        with changed as (
            update "tidemill".messages m set (failed_attempts, last_error, errors, due_at) = (
                select m.failed_attempts + p_uses_attempt[i]::integer,
                    case when p_incidents[i] = 'failure' then p_errors[i] else m.last_error end,
                    case when p_incidents[i] is null then m.errors else "tidemill".with_incident(
                        m.errors, p_incidents[i], m.failed_attempts + 1, v_now, m.worker, p_errors[i]) end,
                    case when p_delays_us[i] is null then m.due_at
                        else least(v_now + p_delays_us[i] * interval '1 us', m.expires_at) end
                from width_bucket(m.id, p_ids) i
            ), lease_until = null, worker = null, has_slot = false
            where id = any(array(select id from unnest(p_ids, p_statuses) u(id, status) where status is not null))
                and lease_token = v_tokens[width_bucket(id, p_ids)] and lease_until is not null and not cancel_requested
            returning id, queue, group_key, width_bucket(id, p_ids) as i
        ), counted as (
            insert into "tidemill".counts (queue, failures_total)
            select queue, count(*) from changed where p_incidents[i] = 'failure' group by queue
        ), turned as (
            insert into "tidemill".turns (at, queue, group_key)
            select distinct v_now, queue, group_key from changed where group_key <> ''
        )
        select array_agg(id) as ids, array_agg(id) filter (where p_statuses[i] = 'dlq') as dlq,
            array_agg(id) filter (where p_statuses[i] = 'failed') as failed
        into v_other from changed;
        perform "tidemill".end_messages(v_other.dlq, 'dlq', v_now), "tidemill".end_messages(v_other.failed, 'failed', v_now);
        v_applied := v_applied || v_other.ids;
        freed_work := freed_work or v_other.ids is not null;
    end if;

    if cardinality(v_applied) < cardinality(p_ids) then
        refused := array(select unnest(p_ids) except select unnest(v_applied));
        v_applied := array(
            select id from "tidemill".messages
            where id = any(refused) and lease_token = v_tokens[width_bucket(id, p_ids)] and cancel_requested
            for update
        );
        perform "tidemill".end_messages(v_applied, 'cancelled', v_now);
        freed_work := freed_work or v_applied <> '{}';
        verdicts := array(
            select case when refused_id = any(v_busy) then 'busy' else coalesce((
                select case status when 'cancelled' then 'cancelled' when 'running' then 'busy' else 'repeat' end
                from "tidemill".all_messages
                where id = refused_id and lease_token = p_tokens[width_bucket(refused_id, p_ids)]
            ), 'lost') end
            from unnest(refused) refused_id
        );
    end if;
    if freed_work then
        perform "tidemill".wake_workers();
    end if;
end $$;

CREATE FUNCTION tidemill.store(p_queues text[], p_payloads text[], p_priorities integer[], p_max_attempts integer[], p_delays_us bigint[], p_due_ats timestamp with time zone[], p_expiries_us bigint[], p_timeouts_ms bigint[], p_backoffs text[], p_idempotency_keys text[], p_debounce_keys text[], p_groups text[], p_organizations text[], p_metadata text[], p_traceparents text[], p_children integer[], p_parents bigint[], p_window interval, p_lock_timeout text, OUT ids bigint[], OUT duplicates integer[]) RETURNS record
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_now timestamptz := "tidemill".clock();
    v_largest_inline constant integer := 700;
    v_has_large boolean;
    v_fresh bigint[];
    v_children bigint[];
    v_parents bigint[];
begin
    if p_lock_timeout is not null then
        perform set_config('lock_timeout', p_lock_timeout, true);
    end if;
    if p_debounce_keys <> '{}' then
        perform "tidemill".lock_debounce_keys(p_queues, p_debounce_keys);
    end if;
    if p_idempotency_keys <> '{}' then
        v_fresh := array(select nextval('"tidemill".message_ids') from generate_subscripts(p_queues, 1));
        ids := "tidemill".take_keys(p_queues, p_idempotency_keys, v_fresh, v_now, p_window);
        duplicates := array(select i from generate_subscripts(ids, 1) i where ids[i] <> v_fresh[i]);
    end if;

    with stored as (
        insert into "tidemill".messages (
            id, created_at, due_at, expires_at, timeout_ms, place_in_group, priority, max_attempts, queue, group_key,
            payload_bytes, payload, idempotency_key, debounce_key, organization, metadata, backoff, traceparent
        )
        select id, v_now, coalesce(p_due_ats[i], v_now + p_delays_us[i] * interval '1 us', v_now),
            v_now + p_expiries_us[i] * interval '1 us', p_timeouts_ms[i],
            case when p_groups[i] is not null then id end, p_priorities[i], p_max_attempts[i], p_queues[i],
            coalesce(p_groups[i], ''), size, case when size <= v_largest_inline then p_payloads[i] end,
            p_idempotency_keys[i], p_debounce_keys[i], p_organizations[i], p_metadata[i], p_backoffs[i], p_traceparents[i]
        from (
            select i, coalesce(v_fresh[i], nextval('"tidemill".message_ids')) as id, octet_length(p_payloads[i]) as size
            from generate_series(1, cardinality(p_queues)) i
            where v_fresh is null or ids[i] = v_fresh[i]
        ) numbered
        returning id, payload is null as is_large
    )
    select coalesce(ids, array_agg(id)), bool_or(is_large) into ids, v_has_large from stored;

    if v_has_large then
        insert into "tidemill".large_payloads
        select ids[i], p_payloads[i] from generate_subscripts(ids, 1) i
        where octet_length(p_payloads[i]) > v_largest_inline and (v_fresh is null or ids[i] = v_fresh[i]);
    end if;
    if p_groups <> '{}' then
        insert into "tidemill".turns (at, queue, group_key)
        select v_now, p_queues[i], p_groups[i] from generate_subscripts(p_groups, 1) i
        where p_groups[i] is not null group by 2, 3 order by min(i);
    end if;
    for i in 1..cardinality(p_debounce_keys) loop
        continue when p_debounce_keys[i] is null;
        ids[i] := "tidemill".debounce(ids[i]);
    end loop;
    if p_children <> '{}' then
        select array_agg(ids[child]), array_agg(case when parent < 0 then ids[-parent] else parent end)
        into v_children, v_parents from unnest(p_children, p_parents) u(child, parent)
        where v_fresh is null or ids[child] = v_fresh[child];
        perform "tidemill".link(v_children, v_parents, v_now);
    end if;
    perform "tidemill".wake_workers();
end $$;

CREATE FUNCTION tidemill.sweep(p_after bigint, p_limit integer, p_max_age interval, p_shortest_age interval, p_organizations text[], p_ages interval[], OUT deleted integer, OUT next bigint) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_now constant timestamptz := "tidemill".clock();
    v_ids bigint[];
begin
    -- Ids rise with time, so a step that meets no old message ends the pass.
    select case when count(*) = p_limit and min(created_at) < v_now - p_shortest_age then max(id) end,
        array_agg(id) filter (
            where created_at < v_now - coalesce(p_ages[array_position(p_organizations, organization)], p_max_age))
    into next, v_ids
    from (select id, created_at, organization from "tidemill".history where id > p_after order by id limit p_limit) step;

    -- Locked first, so that the next statement sees the links of every publish that has relied on them.
    v_ids := array(select id from "tidemill".history where id = any(v_ids) for update skip locked);
    v_ids := array(
        select id from unnest(v_ids) old(id) where (
            select true from "tidemill".links l
            where parent_id = old.id and (select true from "tidemill".messages m where m.id = l.child_id) limit 1
        ) is null
    );
    deleted := cardinality(v_ids);
    perform "tidemill".forget(v_ids);
    with gone as (delete from "tidemill".history where id = any(v_ids) returning queue, status)
    insert into "tidemill".counts (queue, completed, cancelled)
    select queue, -count(*) filter (where status = 'completed'), -count(*) filter (where status = 'cancelled')
    from gone group by queue;
end $$;

CREATE FUNCTION tidemill.sweep_runs(p_max_age interval, p_limit bigint) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_before constant timestamptz := "tidemill".clock() - p_max_age;
    v_deleted integer;
begin
    delete from "tidemill".runs where ctid = any(array(
        select ctid from "tidemill".runs where completed_at < v_before order by completed_at limit p_limit
        for update skip locked
    ));
    get diagnostics v_deleted = row_count;
    return v_deleted;
end $$;

CREATE FUNCTION tidemill.take_keys(p_queues text[], p_keys text[], p_ids bigint[], p_now timestamp with time zone, p_window interval) RETURNS bigint[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_taken bigint;
    v_owners bigint[];
begin
    loop
        -- In one order for everybody, so that batches cannot deadlock.
        insert into "tidemill".idempotency_keys
        select p_queues[i], p_keys[i], p_ids[i], p_now from generate_subscripts(p_keys, 1) i
        where p_keys[i] is not null
        order by p_keys[i] collate "C", p_queues[i] collate "C", i
        on conflict do nothing;
        get diagnostics v_taken = row_count;
        if v_taken = cardinality(array_remove(p_keys, null)) then
            return p_ids;
        end if;

        delete from "tidemill".idempotency_keys where ctid = any(array(
            select (
                select k.ctid from "tidemill".idempotency_keys k
                where k.queue = p_queues[i] and k.key = p_keys[i] and k.created_at < p_now - p_window
                    and (select true from "tidemill".messages m where m.id = k.message_id) is null
            ) from generate_subscripts(p_keys, 1) i
        ));
        v_owners := array(
            select case when p_keys[i] is null then p_ids[i] else (
                select k.message_id from "tidemill".idempotency_keys k where k.queue = p_queues[i] and k.key = p_keys[i]
            ) end from generate_subscripts(p_ids, 1) i
        );
        if array_position(v_owners, null) is null then
            return v_owners;
        end if;
    end loop;
end $$;

CREATE FUNCTION tidemill.tell_children(p_parents bigint[], p_status text, p_now timestamp with time zone) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    v_released bigint[];
    v_children bigint[];
begin
    -- A generation at a time rather than by recursion, as a chain may be long.
    while p_parents <> '{}' loop
        with followers as (
            delete from "tidemill".links where parent_id = any(p_parents) and is_follower returning child_id
        )
        select array_agg(child_id) into v_released from followers;
        v_children := array(select child_id from "tidemill".links where parent_id = any(p_parents));

        perform "tidemill".change_waits(
            v_released || case when p_status = 'completed' then v_children end, -1, p_now);
        exit when p_status not in ('cancelled', 'deleted');
        p_parents := ("tidemill".move_out(v_children, null, 'cancelled', '{}', p_now)).parents;
    end loop;
end $$;

CREATE FUNCTION tidemill.tidy() RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if not pg_try_advisory_xact_lock(hashtextextended('"tidemill".tidy', 0)) then
        return;
    end if;
    with parts as (
        delete from "tidemill".counts where queue in (select queue from "tidemill".counts group by queue having count(*) > 20)
        returning *
    )
    insert into "tidemill".counts
    select sum(completed), sum(cancelled), sum(completed_total), sum(failures_total), queue from parts group by queue;

    delete from "tidemill".starts s where not exists (
        select from "tidemill".queues q where q.name = s.queue
            and s.at > "tidemill".clock() - case when s.group_key = '' then q.rate_window else q.group_rate_window end
    );
    delete from "tidemill".notes where expires_at <= "tidemill".clock();
end $$;

CREATE FUNCTION tidemill.wake_workers() RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    now_ms constant bigint := date_part('epoch', clock_timestamp()) * 1000;
begin
    if abs(now_ms - coalesce(pg_sequence_last_value('"tidemill".last_wake_ms'), 0)) >= 10 then
        perform setval('"tidemill".last_wake_ms', now_ms), pg_notify('"tidemill".wakeups', 'work');
    end if;
end $$;

CREATE FUNCTION tidemill.with_incident(errors jsonb, kind text, attempt integer, at timestamp with time zone, worker text, message text) RETURNS jsonb
    LANGUAGE sql STABLE
    AS $$
    select case when jsonb_array_length(errors) >= 100 then errors - 0 else coalesce(errors, '[]') end
        || jsonb_build_object('kind', kind, 'attempt', attempt, 'at', at, 'worker', worker, 'message', message)
$$;

CREATE FUNCTION tidemill.write_schedules(p_queues text[], p_payloads text[], p_priorities integer[], p_max_attempts integer[], p_delays_us bigint[], p_due_ats timestamp with time zone[], p_expiries_us bigint[], p_timeouts_ms bigint[], p_backoffs text[], p_idempotency_keys text[], p_debounce_keys text[], p_groups text[], p_organizations text[], p_metadata text[], p_traceparents text[], p_scopes text[], p_names text[], p_expected bigint[], p_revisions bigint[], p_definitions text[], p_types text[], p_expressions text[], p_timezones text[], p_next_run_ats timestamp with time zone[], p_paused boolean[], p_cancelled boolean[], p_skipped_counts bigint[], p_message_counts integer[], p_remember_last boolean[], p_waits boolean) RETURNS bigint[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET enable_incremental_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    v_rows tid[];
    v_row tid;
    v_kept boolean[];
    v_ids bigint[];
    v_last bigint[];
begin
    if p_waits then
        v_rows := array(
            select (select ctid from "tidemill".schedules
                    where scope = u.scope and name = u.name and revision = u.expected for update)
            from unnest(p_scopes, p_names, p_expected) u(scope, name, expected));
    else
        -- An application's open transaction must not hold up the other schedules, or a connection.
        perform set_config('lock_timeout', '200ms', true);
        v_rows := array(
            select (select ctid from "tidemill".schedules
                    where scope = u.scope and name = u.name and revision = u.expected for update skip locked)
            from unnest(p_scopes, p_names, p_expected) u(scope, name, expected));
    end if;
    for i in 1..cardinality(p_scopes) loop
        continue when p_expected[i] is not null;
        insert into "tidemill".schedules (scope, name, revision, next_run_at, paused, cancelled, skipped_count,
            definition, schedule_type, schedule_expression, timezone)
        values (p_scopes[i], p_names[i], p_revisions[i], p_next_run_ats[i], p_paused[i], p_cancelled[i],
            p_skipped_counts[i], p_definitions[i], p_types[i], p_expressions[i], p_timezones[i])
        on conflict do nothing returning ctid into v_row;
        v_rows[i] := v_row;
    end loop;

    v_kept := array(
        select won is not null from unnest(v_rows, p_message_counts) u(won, messages), generate_series(1, messages));
    if true = any(v_kept) then
        v_ids := ("tidemill".store(
            "tidemill".keep(p_queues, v_kept), "tidemill".keep(p_payloads, v_kept), "tidemill".keep(p_priorities, v_kept),
            "tidemill".keep(p_max_attempts, v_kept), "tidemill".keep(p_delays_us, v_kept), "tidemill".keep(p_due_ats, v_kept),
            "tidemill".keep(p_expiries_us, v_kept), "tidemill".keep(p_timeouts_ms, v_kept), "tidemill".keep(p_backoffs, v_kept),
            '{}', '{}', "tidemill".keep(p_groups, v_kept), "tidemill".keep(p_organizations, v_kept),
            "tidemill".keep(p_metadata, v_kept), "tidemill".keep(p_traceparents, v_kept), '{}', '{}', '0', null
        )).ids;
    end if;
    v_last := array(
        select case when won is null then null when messages = 0 then 0
            else v_ids[sum(messages) filter (where won is not null) over (rows unbounded preceding)] end
        from unnest(v_rows, p_message_counts) u(won, messages));

    update "tidemill".schedules s set
        revision = p_revisions[i], next_run_at = p_next_run_ats[i], paused = p_paused[i], cancelled = p_cancelled[i],
        skipped_count = p_skipped_counts[i],
        last_message = case when p_remember_last[i] then v_last[i] else s.last_message end,
        definition = coalesce(p_definitions[i], s.definition), schedule_type = coalesce(p_types[i], s.schedule_type),
        schedule_expression = coalesce(p_expressions[i], s.schedule_expression),
        timezone = case when p_types[i] is null then s.timezone else p_timezones[i] end
    from unnest(v_rows) with ordinality u(won, i)
    where s.ctid = won and p_paused[i] is not null and (p_expected[i] is not null or p_remember_last[i]);
    delete from "tidemill".schedules
    where ctid = any(array(select won from unnest(v_rows, p_paused) u(won, paused) where paused is null and won is not null));

    -- Every scheduler knows when a fire is due, and looks again then. It has to be told of anything else.
    if p_types <> '{}' or 0 = any(v_last) then
        perform pg_notify('"tidemill".wakeups', 'schedules');
    end if;
    return v_last;
end $$;

CREATE TABLE public.note (
    id text NOT NULL COLLATE pg_catalog."C",
    text text COLLATE pg_catalog."C"
);

CREATE TABLE tidemill.counts (
    completed bigint DEFAULT 0 NOT NULL,
    cancelled bigint DEFAULT 0 NOT NULL,
    completed_total bigint DEFAULT 0 NOT NULL,
    failures_total bigint DEFAULT 0 NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE tidemill.debounce_locks (
    queue text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE tidemill.idempotency_keys (
    queue text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    message_id bigint NOT NULL,
    created_at timestamp with time zone NOT NULL
);

CREATE SEQUENCE tidemill.last_wake_ms
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

CREATE TABLE tidemill.links (
    parent_id bigint NOT NULL,
    child_id bigint NOT NULL,
    is_follower boolean NOT NULL
);

CREATE SEQUENCE tidemill.message_ids
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

CREATE TABLE tidemill.migrations (
    version bigint NOT NULL,
    oldest_format bigint NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE tidemill.notes (
    kind text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL,
    expires_at timestamp with time zone
);

ALTER TABLE tidemill.runs ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME tidemill.runs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE tidemill.starts (
    at timestamp with time zone NOT NULL,
    count integer NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    group_key text NOT NULL COLLATE pg_catalog."C"
);

CREATE VIEW tidemill.sys_job AS
 SELECT schedules.name,
    schedules.scope,
    schedules.schedule_type,
    schedules.schedule_expression,
    schedules.timezone,
    (NOT (schedules.paused OR schedules.cancelled)) AS active,
    schedules.paused,
        CASE
            WHEN (NOT schedules.paused) THEN schedules.next_run_at
            ELSE NULL::timestamp with time zone
        END AS next_run_at,
    schedules.last_run_at,
    schedules.last_status,
    schedules.last_error,
    schedules.run_count,
    schedules.failure_count,
    schedules.skipped_count
   FROM tidemill.schedules
  WHERE (schedules.scope > ''::text);

CREATE VIEW tidemill.sys_job_run AS
 SELECT runs.id,
    runs.job_name,
    runs.scope,
    runs.status,
    runs.scheduled_for,
    runs.started_at,
    runs.completed_at,
    (trunc((EXTRACT(epoch FROM (runs.completed_at - runs.started_at)) * (1000)::numeric)))::bigint AS duration_ms,
    runs.attempt,
    runs.trigger,
    runs.error,
    runs.log,
    runs.detail,
    runs.message_id,
    runs.worker
   FROM tidemill.runs;

CREATE SEQUENCE tidemill.turn_order
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

CREATE TABLE tidemill.turns (
    at timestamp with time zone NOT NULL,
    "position" bigint DEFAULT nextval('tidemill.turn_order'::regclass) NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    group_key text NOT NULL COLLATE pg_catalog."C"
);

INSERT INTO public.note VALUES ('01a2df2c-36e8-7000-9b8a-61d2bc3ba092', 'hi');

INSERT INTO tidemill.counts VALUES (1, 0, 1, 0, 'job:com.example.notes/take_note');
INSERT INTO tidemill.counts VALUES (1, 0, 1, 0, 'job:shop/success');
INSERT INTO tidemill.counts VALUES (1, 0, 1, 0, 'job:shop/degraded');
INSERT INTO tidemill.counts VALUES (0, 0, 0, 1, 'job:shop/failed');
INSERT INTO tidemill.counts VALUES (1, 0, 1, 0, 'job-failures:shop');
INSERT INTO tidemill.counts VALUES (0, 0, 0, 1, 'job:shop/timeout');
INSERT INTO tidemill.counts VALUES (1, 0, 1, 0, 'job-failures:shop');
INSERT INTO tidemill.counts VALUES (1, 0, 1, 0, 'completed');
INSERT INTO tidemill.counts VALUES (0, 0, 0, 1, 'dead');
INSERT INTO tidemill.counts VALUES (0, 0, 0, 1, 'failed');
INSERT INTO tidemill.counts VALUES (0, 0, 0, 1, 'retrying');
INSERT INTO tidemill.counts VALUES (0, 1, 0, 0, 'cancelled');
INSERT INTO tidemill.counts VALUES (0, 0, 0, 1, 'expired');

INSERT INTO tidemill.dead_letters VALUES (4, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', -7273290872811452879, NULL, NULL, NULL, 4, 58, 100, 1, 1, 0, 0, false, false, false, NULL, 'job:shop/failed', 'in-line', '{"scheduledFor":"2027-01-01T00:00:00Z","trigger":"manual"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'no report', '[{"at": "2027-01-01T00:00:00+00:00", "kind": "failure", "worker": "e0a9abcf-05f4-4d32-8cb1-9e9962e7a7e8", "attempt": 1, "message": "no report"}]', 'dlq', '2027-01-01 00:00:00+00', NULL);
INSERT INTO tidemill.dead_letters VALUES (5, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', -7273290872811452879, NULL, NULL, NULL, 5, 58, 100, 1, 1, 0, 0, false, false, false, NULL, 'job:shop/timeout', 'in-line', '{"scheduledFor":"2027-01-01T00:00:00Z","trigger":"manual"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'too slow', '[{"at": "2027-01-01T00:00:00+00:00", "kind": "failure", "worker": "e0a9abcf-05f4-4d32-8cb1-9e9962e7a7e8", "attempt": 1, "message": "too slow"}]', 'dlq', '2027-01-01 00:00:00+00', NULL);
INSERT INTO tidemill.dead_letters VALUES (11, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', 4986291058689387389, NULL, NULL, NULL, NULL, 1, 100, 1, 1, 0, 0, false, true, false, NULL, 'dead', '', '0', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'the server is busy', '[{"at": "2027-01-01T00:00:00+00:00", "kind": "failure", "worker": "worker-1", "attempt": 1, "message": "the server is busy"}]', 'dlq', '2027-01-01 00:00:00+00', NULL);
INSERT INTO tidemill.dead_letters VALUES (13, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', 4892651565476897080, NULL, NULL, NULL, NULL, 1, 100, 3, 1, 0, 0, false, false, false, NULL, 'failed', '', '0', NULL, NULL, NULL, NULL, '{"backoffMs":3600000,"backoffMultiplier":2.0,"maxRetryDelayMs":3600000,"jitter":false}', NULL, NULL, 'no such user', '[{"at": "2027-01-01T00:00:00+00:00", "kind": "failure", "worker": "worker-1", "attempt": 1, "message": "no such user"}]', 'failed', '2027-01-01 00:00:00+00', NULL);
INSERT INTO tidemill.dead_letters VALUES (23, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', NULL, NULL, '2027-01-01 00:00:30+00', NULL, NULL, 1, 100, 3, 0, 0, 0, false, false, false, NULL, 'expired', '', '0', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'the message expired before it was completed', '[{"at": "2027-01-01T00:01:00+00:00", "kind": "failure", "worker": null, "attempt": 1, "message": "the message expired before it was completed"}]', 'dlq', '2027-01-01 00:01:00+00', NULL);

INSERT INTO tidemill.history VALUES (1, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', 4373697474430174239, '2027-01-01 00:00:30+00', NULL, NULL, 1, 58, 100, 1, 0, 0, 0, true, false, false, 'f8b69549-72cf-4291-b572-9b8aa5702e0d', 'job:com.example.notes/take_note', 'in-line', '{"scheduledFor":"2027-01-01T00:00:00Z","trigger":"manual"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'completed', '2027-01-01 00:00:00+00', NULL);
INSERT INTO tidemill.history VALUES (2, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', -7273290872811452879, '2027-01-01 00:00:30+00', NULL, NULL, 2, 58, 100, 1, 0, 0, 0, true, false, false, 'e0a9abcf-05f4-4d32-8cb1-9e9962e7a7e8', 'job:shop/success', 'in-line', '{"scheduledFor":"2027-01-01T00:00:00Z","trigger":"manual"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'completed', '2027-01-01 00:00:00+00', NULL);
INSERT INTO tidemill.history VALUES (3, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', -7273290872811452879, '2027-01-01 00:00:30+00', NULL, NULL, 3, 58, 100, 1, 0, 0, 0, true, false, false, 'e0a9abcf-05f4-4d32-8cb1-9e9962e7a7e8', 'job:shop/degraded', 'in-line', '{"scheduledFor":"2027-01-01T00:00:00Z","trigger":"manual"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'completed', '2027-01-01 00:00:00+00', NULL);
INSERT INTO tidemill.history VALUES (6, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', 4297635319613014660, '2027-01-01 00:00:30+00', NULL, NULL, NULL, 120, 100, 10, 0, 0, 0, false, false, false, 'e0a9abcf-05f4-4d32-8cb1-9e9962e7a7e8', 'job-failures:shop', '', '{"job":"failed","scope":"shop","status":"failed","reason":"no report","scheduledFor":"2027-01-01T00:00:00Z","attempt":1}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'completed', '2027-01-01 00:00:00+00', NULL);
INSERT INTO tidemill.history VALUES (7, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', 3836641301316461196, '2027-01-01 00:00:30+00', NULL, NULL, NULL, 121, 100, 10, 0, 0, 0, false, false, false, 'e0a9abcf-05f4-4d32-8cb1-9e9962e7a7e8', 'job-failures:shop', '', '{"job":"timeout","scope":"shop","status":"timeout","reason":"too slow","scheduledFor":"2027-01-01T00:00:00Z","attempt":1}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'completed', '2027-01-01 00:00:00+00', NULL);
INSERT INTO tidemill.history VALUES (9, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', 5656221253406677915, '2027-01-01 00:00:30+00', NULL, NULL, NULL, 1, 100, 3, 0, 0, 0, false, false, false, 'worker-1', 'completed', '', '0', 'order:1', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'completed', '2027-01-01 00:00:00+00', '42');
INSERT INTO tidemill.history VALUES (17, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', NULL, NULL, NULL, NULL, NULL, 1, 100, 3, 0, 0, 0, false, false, false, NULL, 'cancelled', '', '0', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'cancelled', '2027-01-01 00:00:00+00', NULL);

INSERT INTO tidemill.idempotency_keys VALUES ('completed', 'order:1', 9, '2027-01-01 00:00:00+00');
INSERT INTO tidemill.idempotency_keys VALUES ('detailed', 'order:2', 18, '2027-01-01 00:00:00+00');

INSERT INTO tidemill.large_payloads VALUES (19, '"xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"');

INSERT INTO tidemill.links VALUES (9, 10, false);
INSERT INTO tidemill.links VALUES (11, 12, false);
INSERT INTO tidemill.links VALUES (27, 28, true);

INSERT INTO tidemill.messages VALUES (8, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', -2819878346049795318, '2027-01-01 00:00:30+00', NULL, NULL, 8, 72, 100, 1, 0, 0, 0, true, false, false, 'worker-1', 'job:shop/running', 'in-line', '{"scheduledFor":"2027-01-01T00:00:00Z","trigger":"replay","data":"data"}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tidemill.messages VALUES (10, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', NULL, NULL, NULL, NULL, NULL, 1, 100, 3, 0, 0, 0, false, false, false, NULL, 'released', '', '0', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tidemill.messages VALUES (12, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', NULL, NULL, NULL, NULL, NULL, 1, 100, 3, 0, 0, 1, false, false, false, NULL, 'blocked', '', '0', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tidemill.messages VALUES (14, '2027-01-01 00:00:00+00', '2027-01-01 01:00:00+00', -6876802070942104480, NULL, NULL, NULL, NULL, 1, 100, 3, 1, 0, 0, false, false, false, NULL, 'retrying', '', '0', NULL, NULL, NULL, NULL, '{"backoffMs":3600000,"backoffMultiplier":2.0,"maxRetryDelayMs":3600000,"jitter":false}', NULL, NULL, 'the server is busy', '[{"at": "2027-01-01T00:00:00+00:00", "kind": "failure", "worker": "worker-1", "attempt": 1, "message": "the server is busy"}]');
INSERT INTO tidemill.messages VALUES (26, '2027-01-01 00:01:00+00', '2027-01-01 00:01:00+00', -9175475430808594631, '2027-01-01 00:01:30+00', NULL, NULL, NULL, 1, 100, 3, 0, 0, 0, false, false, true, 'worker-1', 'cancelling', '', '0', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tidemill.messages VALUES (15, '2027-01-01 00:00:00+00', '2027-01-01 01:00:00+00', 3098276812994901134, NULL, NULL, NULL, NULL, 1, 100, 3, 0, 0, 0, false, false, false, NULL, 'snoozed', '', '0', NULL, NULL, NULL, NULL, '{"backoffMs":3600000,"backoffMultiplier":2.0,"maxRetryDelayMs":3600000,"jitter":false}', NULL, NULL, NULL, NULL);
INSERT INTO tidemill.messages VALUES (16, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', 3584889060339644633, NULL, NULL, NULL, NULL, 1, 100, 3, 0, 0, 0, false, false, false, NULL, 'interrupted', '', '0', NULL, NULL, NULL, NULL, '{"backoffMs":3600000,"backoffMultiplier":2.0,"maxRetryDelayMs":3600000,"jitter":false}', NULL, NULL, NULL, '[{"at": "2027-01-01T00:00:00+00:00", "kind": "interruption", "worker": "worker-1", "attempt": 1, "message": "the worker stopped"}]');
INSERT INTO tidemill.messages VALUES (18, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', NULL, NULL, NULL, 3600000, NULL, 47, 5, 3, 0, 0, 0, false, false, false, NULL, 'detailed', '', '{"z":18446744073709551617,"a":"\u0000 é '' \\"}', 'order:2', NULL, 'acme', '{"source":"shop"}', NULL, '00-0123456789abcdef0123456789abcdef-0123456789abcdef-01', NULL, NULL, NULL);
INSERT INTO tidemill.messages VALUES (19, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', NULL, NULL, NULL, NULL, NULL, 1102, 100, 3, 0, 0, 0, false, false, false, NULL, 'large', '', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tidemill.messages VALUES (20, '2027-01-01 00:00:00+00', '2027-01-01 01:00:00+00', NULL, NULL, NULL, NULL, NULL, 1, 100, 3, 0, 0, 0, false, false, false, NULL, 'delayed', '', '0', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tidemill.messages VALUES (21, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', NULL, NULL, '2027-01-01 01:00:00+00', NULL, NULL, 1, 100, 3, 0, 0, 0, false, false, false, NULL, 'expiring', '', '0', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tidemill.messages VALUES (22, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', NULL, NULL, NULL, NULL, NULL, 1, 100, 3, 0, 0, 0, false, false, false, NULL, 'paused', '', '0', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tidemill.messages VALUES (24, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', -2462118506782741595, '2027-01-01 00:01:30+00', NULL, NULL, NULL, 1, 100, 3, 0, 1, 0, false, false, false, 'worker-1', 'lapsed', '', '0', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'the lease lapsed: its worker died, hung or lost the database', '[{"at": "2027-01-01T00:01:00+00:00", "kind": "lapse", "worker": "worker-1", "attempt": 1, "message": "the lease lapsed: its worker died, hung or lost the database"}]');
INSERT INTO tidemill.messages VALUES (27, '2027-01-01 00:01:00+00', '2027-01-01 00:01:00+00', -5440036296566531538, '2027-01-01 00:01:30+00', NULL, NULL, NULL, 1, 100, 3, 0, 0, 0, false, true, false, 'worker-1', 'debounced', '', '1', NULL, 'page:7', NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tidemill.messages VALUES (25, '2027-01-01 00:01:00+00', '2027-01-01 00:01:00+00', 90026405267494386, '2027-01-01 00:01:30+00', NULL, NULL, NULL, 1, 100, 3, 0, 0, 0, false, false, false, 'worker-1', 'running', '', '0', NULL, NULL, NULL, NULL, NULL, NULL, '"half way"', NULL, NULL);
INSERT INTO tidemill.messages VALUES (28, '2027-01-01 00:01:00+00', '2027-01-01 00:01:00+00', NULL, NULL, NULL, NULL, NULL, 1, 100, 3, 0, 0, 1, false, false, false, NULL, 'debounced', '', '2', NULL, 'page:7', NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tidemill.messages VALUES (29, '2027-01-01 00:01:00+00', '2027-01-01 00:01:00+00', 403274045620240571, '2027-01-01 00:01:30+00', NULL, NULL, 29, 1, 100, 3, 0, 0, 0, true, false, false, 'worker-1', 'ordered', 'account-7', '1', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tidemill.messages VALUES (30, '2027-01-01 00:01:00+00', '2027-01-01 00:01:00+00', NULL, NULL, NULL, NULL, 30, 1, 200, 3, 0, 0, 0, false, false, false, NULL, 'ordered', 'account-7', '2', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tidemill.messages VALUES (31, '2027-01-01 00:01:00+00', '2027-01-01 00:01:00+00', NULL, NULL, NULL, NULL, 31, 1, 1, 3, 0, 0, 0, false, false, false, NULL, 'ordered', 'account-7', '3', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);

INSERT INTO tidemill.migrations VALUES (1, 1, '2027-01-04 05:29:06.061606+00');

INSERT INTO tidemill.notes VALUES ('objects', 'com.example.notes', '{"objects":[{"name":"note","fields":{"text":{"type":"text"}}}],"tenancy":{"posture":"single","organizations":[]}}', NULL);
INSERT INTO tidemill.notes VALUES ('package-content', 'com.example.notes', '{"manifest":{"id":"com.example.notes","version":"1.0.0"},"jobs":[{"name":"take_note","schedule":{"type":"cron","expression":{"dialect":"cron","source":"@daily"},"timezone":"UTC"},"body":{"language":"js","source":"await ctx.api.object(`note`).insert({text: `hi`})","capabilities":["api.write"]},"enabled":true}],"mappings":[],"connectors":[],"objects":[{"name":"note","fields":{"text":{"type":"text"}}}],"functions":{},"queues":{}}', NULL);
INSERT INTO tidemill.notes VALUES ('package', 'com.example.notes', '{"id":"com.example.notes","name":null,"version":"1.0.0","installedAt":"2027-01-01T00:00:00Z","jobs":["take_note"],"revision":"72d6efb219869cd1"}', NULL);
INSERT INTO tidemill.notes VALUES ('idempotency-floor', '86400000', '{"secs":86400,"nanos":0}', '2027-01-02 00:01:00+00');
INSERT INTO tidemill.notes VALUES ('retention-override', 'shop', '{"max_age":{"secs":2592000,"nanos":0},"organizations":{"acme":{"secs":259200,"nanos":0}}}', NULL);

INSERT INTO tidemill.queues VALUES ('job:com.example.notes/take_note', false, NULL, NULL, NULL, 1, NULL, NULL);
INSERT INTO tidemill.queues VALUES ('job:shop/cancelled', false, NULL, NULL, NULL, 1, NULL, NULL);
INSERT INTO tidemill.queues VALUES ('job:shop/degraded', false, NULL, NULL, NULL, 1, NULL, NULL);
INSERT INTO tidemill.queues VALUES ('job:shop/paused', false, NULL, NULL, NULL, 1, NULL, NULL);
INSERT INTO tidemill.queues VALUES ('job:shop/running', false, NULL, NULL, NULL, 1, NULL, NULL);
INSERT INTO tidemill.queues VALUES ('job:shop/failed', false, NULL, NULL, NULL, 1, NULL, NULL);
INSERT INTO tidemill.queues VALUES ('job:shop/success', false, NULL, NULL, NULL, 1, NULL, NULL);
INSERT INTO tidemill.queues VALUES ('job:shop/timeout', false, NULL, NULL, NULL, 1, NULL, NULL);
INSERT INTO tidemill.queues VALUES ('paused', true, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO tidemill.queues VALUES ('ordered', false, 2, 100, '01:00:00', 1, 100, '01:00:00');

INSERT INTO tidemill.runs OVERRIDING SYSTEM VALUE VALUES (1, 1, 4373697474430174239, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', 1, false, 'com.example.notes', 'take_note', 'success', 'manual', 'f8b69549-72cf-4291-b572-9b8aa5702e0d', NULL, NULL, NULL);
INSERT INTO tidemill.runs OVERRIDING SYSTEM VALUE VALUES (2, 2, -7273290872811452879, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', 1, false, 'shop', 'success', 'success', 'manual', 'e0a9abcf-05f4-4d32-8cb1-9e9962e7a7e8', NULL, 'a line of log
', '[1,2]');
INSERT INTO tidemill.runs OVERRIDING SYSTEM VALUE VALUES (3, 4, -7273290872811452879, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', 1, false, 'shop', 'failed', 'failed', 'manual', 'e0a9abcf-05f4-4d32-8cb1-9e9962e7a7e8', 'no report', 'a line of log
', NULL);
INSERT INTO tidemill.runs OVERRIDING SYSTEM VALUE VALUES (5, 3, -7273290872811452879, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', 1, false, 'shop', 'degraded', 'degraded', 'manual', 'e0a9abcf-05f4-4d32-8cb1-9e9962e7a7e8', 'one row was refused', 'a line of log
', NULL);
INSERT INTO tidemill.runs OVERRIDING SYSTEM VALUE VALUES (4, 5, -7273290872811452879, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', 1, false, 'shop', 'timeout', 'timeout', 'manual', 'e0a9abcf-05f4-4d32-8cb1-9e9962e7a7e8', 'too slow', 'a line of log
', NULL);
INSERT INTO tidemill.runs OVERRIDING SYSTEM VALUE VALUES (6, 8, -2819878346049795318, '2027-01-01 00:00:00+00', '2027-01-01 00:00:00+00', NULL, 1, false, 'shop', 'running', 'running', 'replay', 'worker-1', NULL, NULL, NULL);

INSERT INTO tidemill.schedules VALUES (7709158803085325180, '2027-01-02 00:00:00+00', 0, 1, '2027-01-01 00:00:00+00', 1, 0, false, false, 'com.example.notes', 'take_note', 'cron', '@daily', 'UTC', '{"schedule":{"type":"cron","expression":{"dialect":"cron","source":"@daily"},"timezone":"UTC"},"misfire":"once","overlap":"skip","message":{"queue":"job:com.example.notes/take_note","data":null,"priority":100,"attempts":1}}', 'success', NULL);
INSERT INTO tidemill.schedules VALUES (9097810963377207968, '2027-01-01 02:00:00+00', 0, 2, '2027-01-01 00:00:00+00', 1, 0, false, false, 'shop', 'success', 'cron', '0 3 * * *', 'Europe/Berlin', '{"schedule":{"type":"cron","expression":{"dialect":"cron","source":"0 3 * * *"},"timezone":"Europe/Berlin"},"misfire":"once","overlap":"skip","message":{"queue":"job:shop/success","data":null,"priority":100,"attempts":1},"notify":true}', 'success', NULL);
INSERT INTO tidemill.schedules VALUES (-8640778300500328755, '2027-01-01 12:00:00+00', 0, 4, '2027-01-01 00:00:00+00', 1, 1, false, false, 'shop', 'failed', 'once', '2027-01-01T12:00:00Z', NULL, '{"schedule":{"type":"once","at":"2027-01-01T12:00:00Z"},"misfire":"once","overlap":"skip","message":{"queue":"job:shop/failed","data":null,"priority":100,"attempts":1},"notify":true}', 'failed', 'no report');
INSERT INTO tidemill.schedules VALUES (3104712857013658193, '2027-01-01 01:00:00+00', 0, 3, '2027-01-01 00:00:00+00', 1, 0, false, false, 'shop', 'degraded', 'interval', '3600000', NULL, '{"schedule":{"type":"interval","intervalMs":3600000},"misfire":"once","overlap":"skip","message":{"queue":"job:shop/degraded","data":null,"priority":100,"attempts":1},"notify":true}', 'degraded', 'one row was refused');
INSERT INTO tidemill.schedules VALUES (-5870111830441941492, '2027-01-01 01:00:00+00', 0, 5, '2027-01-01 00:00:00+00', 1, 1, false, false, 'shop', 'timeout', 'interval', '3600000', NULL, '{"schedule":{"type":"interval","intervalMs":3600000},"misfire":"once","overlap":"skip","message":{"queue":"job:shop/timeout","data":null,"priority":100,"attempts":1},"notify":true}', 'timeout', 'too slow');
INSERT INTO tidemill.schedules VALUES (-8090249246705461480, '2027-01-01 01:00:00+00', 0, NULL, NULL, 0, 0, true, false, 'shop', 'paused', 'interval', '3600000', NULL, '{"schedule":{"type":"interval","intervalMs":3600000},"misfire":"once","overlap":"skip","message":{"queue":"job:shop/paused","data":null,"priority":100,"attempts":1},"notify":true}', NULL, NULL);
INSERT INTO tidemill.schedules VALUES (6120683697798985171, NULL, 0, NULL, NULL, 0, 0, false, true, 'shop', 'cancelled', 'interval', '3600000', NULL, '{"schedule":{"type":"interval","intervalMs":3600000},"misfire":"once","overlap":"skip","message":{"queue":"job:shop/cancelled","data":null,"priority":100,"attempts":1},"notify":true}', NULL, NULL);
INSERT INTO tidemill.schedules VALUES (-2699680089382901752, '2027-01-01 23:00:00+00', 0, NULL, NULL, 0, 0, false, false, '', 'digest:42', 'cron', '0 8 * * *', 'Asia/Tokyo', '{"schedule":{"type":"cron","expression":{"dialect":"cron","source":"0 8 * * *"},"timezone":"Asia/Tokyo"},"misfire":"once","overlap":"allow","message":{"queue":"digest","data":42,"priority":100,"attempts":3}}', NULL, NULL);
INSERT INTO tidemill.schedules VALUES (-1488773374868097596, '2027-01-31 00:00:00+00', 0, 8, NULL, 0, 0, false, false, 'shop', 'running', 'interval', '2592000000', NULL, '{"schedule":{"type":"interval","intervalMs":2592000000},"misfire":"once","overlap":"skip","message":{"queue":"job:shop/running","data":null,"priority":100,"attempts":1},"notify":true}', NULL, NULL);

INSERT INTO tidemill.starts VALUES ('2027-01-01 00:01:00+00', 1, 'ordered', 'account-7');
INSERT INTO tidemill.starts VALUES ('2027-01-01 00:01:00+00', 1, 'ordered', '');

INSERT INTO tidemill.turns VALUES ('2027-01-01 00:01:00+00', 15, 'ordered', 'account-7');
INSERT INTO tidemill.turns VALUES ('2027-01-01 00:01:00+00', 16, 'ordered', 'account-7');

SELECT pg_catalog.setval('tidemill.last_wake_ms', 1799040547453, true);

SELECT pg_catalog.setval('tidemill.message_ids', 31, true);

SELECT pg_catalog.setval('tidemill.runs_id_seq', 6, true);

SELECT pg_catalog.setval('tidemill.turn_order', 16, true);

ALTER TABLE ONLY public.note
    ADD CONSTRAINT note_pkey PRIMARY KEY (id);

ALTER TABLE ONLY tidemill.dead_letters
    ADD CONSTRAINT dead_letters_pkey PRIMARY KEY (id);

ALTER TABLE ONLY tidemill.debounce_locks
    ADD CONSTRAINT debounce_locks_pkey PRIMARY KEY (queue, key);

ALTER TABLE ONLY tidemill.history
    ADD CONSTRAINT history_pkey PRIMARY KEY (id);

ALTER TABLE ONLY tidemill.idempotency_keys
    ADD CONSTRAINT idempotency_keys_pkey PRIMARY KEY (queue, key);

ALTER TABLE ONLY tidemill.large_payloads
    ADD CONSTRAINT large_payloads_pkey PRIMARY KEY (message_id);

ALTER TABLE ONLY tidemill.links
    ADD CONSTRAINT links_pkey PRIMARY KEY (parent_id, child_id);

ALTER TABLE ONLY tidemill.messages
    ADD CONSTRAINT messages_pkey PRIMARY KEY (id);

ALTER TABLE ONLY tidemill.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);

ALTER TABLE ONLY tidemill.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (kind, key);

ALTER TABLE ONLY tidemill.queues
    ADD CONSTRAINT queues_pkey PRIMARY KEY (name);

ALTER TABLE ONLY tidemill.runs
    ADD CONSTRAINT runs_message_id_lease_token_key UNIQUE (message_id, lease_token);

ALTER TABLE ONLY tidemill.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);

ALTER TABLE ONLY tidemill.schedules
    ADD CONSTRAINT schedules_pkey PRIMARY KEY (scope, name);

CREATE INDEX dead_letters_by_queue ON tidemill.dead_letters USING btree (queue, id);

CREATE INDEX links_by_child ON tidemill.links USING btree (child_id);

CREATE INDEX messages_debounced ON tidemill.messages USING btree (queue, debounce_key, id) WHERE (debounce_key IS NOT NULL);

CREATE INDEX messages_due ON tidemill.messages USING btree (queue, group_key, priority, due_at, id) WHERE ((waiting_on = 0) AND (NOT has_slot));

CREATE INDEX messages_expiring ON tidemill.messages USING btree (expires_at) WHERE (expires_at IS NOT NULL);

CREATE INDEX messages_in_line ON tidemill.messages USING btree (queue, group_key, place_in_group) WHERE ((place_in_group IS NOT NULL) AND (waiting_on = 0) AND (NOT has_slot));

CREATE INDEX messages_with_slot ON tidemill.messages USING btree (queue, group_key) WHERE has_slot;

CREATE INDEX runs_by_job ON tidemill.runs USING btree (scope, job_name, id);

CREATE INDEX runs_by_status ON tidemill.runs USING btree (status, id);

CREATE INDEX runs_ended ON tidemill.runs USING btree (completed_at) WHERE (completed_at IS NOT NULL);

CREATE INDEX schedules_by_name ON tidemill.schedules USING btree (name, scope) WHERE (scope > ''::text);

CREATE INDEX schedules_due ON tidemill.schedules USING btree (next_run_at, scope, name) WHERE (NOT paused);

CREATE INDEX starts_by_group ON tidemill.starts USING btree (queue, group_key, at);

CREATE INDEX turns_by_group ON tidemill.turns USING btree (group_key, queue, at, "position") WHERE (group_key <> ''::text);

CREATE INDEX turns_due ON tidemill.turns USING btree (queue, at, "position");
