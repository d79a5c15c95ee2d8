CREATE TABLE "@_schema" (version integer NOT NULL);
INSERT INTO "@_schema" VALUES (1);

CREATE TABLE "@" (
	version bigint NOT NULL,
	expires bigint NOT NULL, -- Unix nanoseconds; 0 until it is set, the maximum for never
	lease   bigint NOT NULL, -- Unix milliseconds; 0 for none
	key     bytea PRIMARY KEY,
	data    bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02); -- every call leaves a dead row in the next index
ALTER TABLE "@" ALTER data SET STORAGE EXTERNAL; -- compressing a large result takes longer than writing it
CREATE INDEX "#_pinned" ON "@" (key) WHERE expires = 0;
CREATE INDEX "#_expiry" ON "@" (expires) WHERE expires <> 0 AND expires <> 9223372036854775807;

-- An insert cannot skip a locked row, so every change to a key also takes this lock, which does not block.
CREATE FUNCTION "@_lock" (key bytea) RETURNS boolean LANGUAGE sql
AS $$ SELECT pg_try_advisory_xact_lock(hashtextextended(encode(key, 'hex'), '"@"'::regclass::oid::bigint)) $$;

CREATE FUNCTION "@_now" () RETURNS bigint LANGUAGE sql
AS $$ SELECT (date_part('epoch', clock_timestamp()) * 1000)::bigint $$;

-- Makes this transaction's commit durable, and returns true.
CREATE FUNCTION "@_durable" () RETURNS boolean LANGUAGE sql
AS $$ SELECT current_setting('synchronous_commit') <> 'off' OR set_config('synchronous_commit', 'on', true) = 'on' $$;

-- Disables sequential scans and JIT compilation, and returns true. A plan that was made while the table
-- was small stays cached while it grows, and in a large table the cost of a page is overestimated.
-- The function is declared immutable so that the planner runs it before choosing a plan, and a cached
-- plan does not run it. The settings last until the transaction ends, so DoTx must not use it.
CREATE FUNCTION "@_indexed" () RETURNS boolean LANGUAGE plpgsql IMMUTABLE
AS $$ BEGIN RETURN set_config('enable_seqscan', 'off', true) = set_config('jit', 'off', true); END $$;

-- Runs a batch of compare-and-swaps in one round trip, so that a stalled client holds no lock.
-- It waits for no lock either, so that one key does not delay the others.
--
-- Each row of steps is an operation: {list index, op, key offset, key length, data length, old version,
-- lapsed, version, expires, lease}. Its key and then its data are in bytes. The first operations are the
-- claims and then the completions (saves), each of which is a whole list (script). The outcome of a list is
-- a row count, 0 if a precondition failed, or -1 if a row was locked. The reply omits outcomes of 1.
CREATE FUNCTION "@_apply" (claims integer, saves integer, steps bigint[], bytes bytea) RETURNS text LANGUAGE plpgsql
SET enable_seqscan = off -- as above, but it is put back for DoTx
SET enable_bitmapscan = off -- it does not mark the dead entries that it meets
SET plan_cache_mode = force_generic_plan
SET jit = off
SET lock_timeout = '200ms'
AS $$
#variable_conflict use_variable -- the table may have a variable's name
DECLARE
	op_check  CONSTANT bigint := 0;
	op_put    CONSTANT bigint := 1;
	op_delete CONSTANT bigint := 2;
	op_renew  CONSTANT bigint := 4;
	op_unpin  CONSTANT bigint := 5;
	op_sweep  CONSTANT bigint := 6;
	now_ms    CONSTANT bigint := "@_now"();
	durable   CONSTANT boolean := "@_durable"(); -- costs less than PERFORM
	landed bigint[]; -- versions
	reply json[];
	failed bigint; -- the last script that did
	met json;
	room integer := 256 * 1024; -- for those in the reply, which other keys' writes wait for
	s bigint[];
	k bytea;
	d bytea;
	ends bigint;
	place tid;
	n integer;
BEGIN
	-- Claims and saves mostly succeed. One statement tries all of a kind, and the loop below has
	-- the rest and finds out why they fail. A save need not shut out checks, so it takes no row
	-- lock first; it leaves to the loop a row that anyone else has locked, which xmax shows.
	IF claims > 0 THEN
		WITH claimed AS (
			INSERT INTO "@" SELECT steps[i][8], 0, now_ms + steps[i][10], new_key, substr(bytes, (steps[i][3] + steps[i][4])::integer, steps[i][5]::integer)
			FROM generate_series(1, claims) i, LATERAL (SELECT substr(bytes, steps[i][3]::integer, steps[i][4]::integer)) _ (new_key)
			WHERE "@_lock"(new_key) ON CONFLICT DO NOTHING RETURNING version
		) SELECT array_agg(version) INTO landed FROM claimed;
	END IF;
	IF saves > 0 THEN
		WITH saved AS (
			UPDATE "@" t SET version = steps[i][8], expires = steps[i][9], lease = 0, data = substr(bytes, (steps[i][3] + steps[i][4])::integer, steps[i][5]::integer)
			FROM generate_series(claims + 1, claims + saves) i, LATERAL (
				SELECT ctid FROM "@" WHERE key = substr(bytes, steps[i][3]::integer, steps[i][4]::integer) LIMIT 1) there
			WHERE t.ctid = there.ctid AND version = steps[i][6] AND t.xmax = 0 AND "@_lock"(key) RETURNING version
		) SELECT landed || array_agg(version) INTO landed FROM saved;
	END IF;
	IF cardinality(landed) = array_length(steps, 1) THEN
		RETURN NULL;
	ELSIF cardinality(landed) = claims + saves THEN
		steps := steps[claims + saves + 1:];
	END IF;
	FOREACH s SLICE 1 IN ARRAY steps LOOP
		CONTINUE WHEN s[1] = failed OR s[2] = op_put AND s[8] = ANY (landed);
		k := substr(bytes, s[3]::integer, s[4]::integer);
		d := substr(bytes, (s[3] + s[4])::integer, s[5]::integer);
		ends := CASE s[10] WHEN 0 THEN 0 ELSE now_ms + s[10] END;
		n := 1;
		IF s[2] = op_sweep THEN
			DELETE FROM "@" WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM "@" WHERE expires <> 0 AND expires <> 9223372036854775807 AND expires <= s[9]
				ORDER BY expires LIMIT s[6] FOR UPDATE SKIP LOCKED));
			GET DIAGNOSTICS n = ROW_COUNT;
			-- A scan marks dead entries, whose room inserts then reuse, so this index stays small
			-- between vacuums. It is left out where it could be slow, or fail other transactions.
			IF pg_relation_size(to_regclass('"@_pinned"')) < 1024 * 1024 AND current_setting('transaction_isolation') <> 'serializable' THEN
				PERFORM FROM "@" WHERE expires = 0 LIMIT 2000;
			END IF;
		ELSIF s[2] = op_unpin THEN
			UPDATE "@" SET version = s[8], expires = s[9], lease = 0 WHERE expires = 0 AND key >= k AND key < d;
		ELSIF (s[6] = 0 OR s[2] NOT IN (op_check, op_renew)) AND NOT "@_lock"(k) THEN
			n := -1;
		-- Only an insert can tell, at every isolation level, that a key is absent.
		ELSIF s[6] = 0 THEN
			INSERT INTO "@" VALUES (s[8], s[9], ends, k, d) ON CONFLICT DO NOTHING;
			IF NOT FOUND THEN
				n := 0;
			ELSIF s[2] <> op_put THEN
				DELETE FROM "@" WHERE key = k;
			END IF;
		ELSE
			-- The first two locks allow each other: a flow is renewed while its step's transaction is open.
			IF s[2] = op_check AND s[7] = 0 THEN
				SELECT ctid INTO place FROM "@" WHERE key = k AND version = s[6] FOR KEY SHARE SKIP LOCKED;
			ELSIF s[2] = op_renew THEN
				SELECT ctid INTO place FROM "@" WHERE key = k AND version = s[6] FOR NO KEY UPDATE SKIP LOCKED;
			ELSE
				SELECT ctid INTO place FROM "@" WHERE key = k AND version = s[6] AND (s[7] = 0 OR lease <= now_ms) FOR UPDATE SKIP LOCKED;
			END IF;
			IF NOT FOUND THEN
				SELECT -count(*) INTO n FROM "@" WHERE key = k AND version = s[6] AND (s[7] = 0 OR lease <= now_ms);
			ELSIF s[2] = op_put THEN
				UPDATE "@" SET version = s[8], expires = s[9], lease = ends, data = d WHERE ctid = place;
			ELSIF s[2] = op_delete THEN
				DELETE FROM "@" WHERE ctid = place;
			ELSIF s[2] = op_renew THEN
				UPDATE "@" SET lease = ends WHERE ctid = place AND lease <> 0;
			END IF;
		END IF;
		CONTINUE WHEN n = 1;
		failed := s[1];
		met := NULL;
		IF s[6] = 0 AND s[10] > 0 AND room > 0 THEN -- a claim, whose caller would next read what is in its way
			SELECT json_build_object('version', version, 'expires', expires, 'held', lease > "@_now"(), 'size', length(data),
				'data', CASE WHEN length(data) <= 32768 THEN encode(data, 'base64') END) INTO met FROM "@" WHERE key = k;
			room := room - coalesce(octet_length(met::text), 0);
		END IF;
		reply := reply || json_build_object('script', s[1], 'rows', n, 'met', met);
	END LOOP;
	RETURN array_to_json(reply);
END
$$;

-- A single claim and a single completion. They return the same reply as a batch of one, at a lower cost.
CREATE FUNCTION "@_claim" (k bytea, v bigint, ms bigint, d bytea, OUT reply text) LANGUAGE plpgsql
SET lock_timeout = '200ms'
AS $$
#variable_conflict use_variable
BEGIN
	INSERT INTO "@" SELECT v, 0, "@_now"() + ms, k, d WHERE "@_durable"() AND "@_lock"(k) ON CONFLICT DO NOTHING;
	IF NOT FOUND THEN
		reply := "@_apply"(0, 0, ARRAY[[0, 1, 1, length(k), length(d), 0, 0, v, 0, ms]], k || d);
	END IF;
END
$$;

CREATE FUNCTION "@_save" (k bytea, old_version bigint, v bigint, e bigint, d bytea, OUT reply text) LANGUAGE plpgsql
SET lock_timeout = '200ms'
AS $$
#variable_conflict use_variable
BEGIN
	UPDATE "@" SET version = v, expires = e, lease = 0, data = d
	WHERE "@_indexed"() AND key = k AND version = old_version AND xmax = 0 AND "@_durable"() AND "@_lock"(k);
	IF NOT FOUND THEN
		reply := "@_apply"(0, 0, ARRAY[[0, 1, 1, length(k), length(d), old_version, 0, v, e, 0]], k || d);
	END IF;
END
$$;
