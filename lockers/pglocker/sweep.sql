-- Deletes some expired rows, and returns whether there may be more. It skips
-- rows that are in use, so it never waits and cannot be part of a deadlock.
WITH locks AS (
    DELETE FROM "public".taglock_locks WHERE id = ANY (ARRAY(
        SELECT id FROM "public".taglock_locks
        WHERE now() >= ALL (expiries) AND (queued_until IS NULL OR queued_until <= now())
        LIMIT 1000 FOR UPDATE SKIP LOCKED
    ))
    RETURNING 1
), waiters AS (
    DELETE FROM "public".taglock_waiters WHERE (token, id) IN (
        SELECT token, id FROM "public".taglock_waiters
        WHERE expires <= now()
        LIMIT 1000 FOR UPDATE SKIP LOCKED
    )
    RETURNING 1
)
SELECT (SELECT count(*) FROM locks) + (SELECT count(*) FROM waiters) >= 1000
