-- From the records to how each request ended. The comments of records.sql explain its columns.

-- What each run did at each origin. A redirect counts, since an origin may only lead to another.
CREATE TABLE visit AS
SELECT run, origin, max(time) AS last_request, max(answered) AS answered
FROM (
    SELECT run, origin, time, ended IN ('served', 'redirected', 'unrecorded') AS answered
    FROM step WHERE page
    UNION ALL SELECT run, origin, NULL, 0 FROM queued
    UNION ALL SELECT run, origin, NULL, 0 FROM waiting
)
GROUP BY origin, run;
CREATE INDEX visit_by_origin ON visit (origin, run);

-- When a spider last got pages from an origin. That clears its earlier failures there.
CREATE TABLE last_success AS
SELECT spider, origin, max(crawl) AS crawl, max(CASE WHEN closed THEN started END) AS closed_start
FROM visit JOIN run USING (run)
WHERE answered AND got_pages
GROUP BY origin, spider;
CREATE INDEX last_success_by_origin ON last_success (origin, spider);

CREATE TABLE recovered_by_later_crawl AS
SELECT DISTINCT run.crawl AS crawl, origin, 1 AS recovered
FROM visit JOIN run USING (run) JOIN last_success USING (origin, spider)
WHERE last_success.crawl > run.crawl;
CREATE INDEX recovered_by_origin ON recovered_by_later_crawl (origin, crawl);

-- The runs that a whole run of their spider has followed. A fleet's runs overlap instead.
CREATE INDEX run_by_spider ON run (spider, started);
CREATE TABLE followed AS
SELECT run FROM run AS earlier
WHERE EXISTS (
    SELECT 1 FROM run AS later
    WHERE later.spider = earlier.spider AND later.started >= earlier.stopped
    AND later.closed AND later.run != earlier.run
);

-- The runs that are still going or were killed, and whose work no later run has taken up.
CREATE VIEW unfinished AS
SELECT run FROM run WHERE NOT closed
EXCEPT SELECT run FROM visit JOIN run USING (run) JOIN last_success USING (origin, spider)
WHERE closed_start >= stopped
EXCEPT SELECT run FROM followed WHERE run NOT IN (SELECT run FROM visit);

-- Two runs of a spider seem to work on one job if they have a link in common: an origin, or their
-- crawl. A run that found nothing to send has no origin, so it may belong to any job.
CREATE TABLE linked AS
SELECT *, link != 'any' OR NOT has_records AS may_follow FROM (
    SELECT run, origin AS link FROM visit
    UNION ALL SELECT run, 'crawl ' || crawl FROM run
    UNION ALL SELECT run, 'any' FROM run
)
JOIN run USING (run) WHERE queued IS NOT NULL;
CREATE INDEX linked_by_end ON linked (link, spider, may_follow, stopped, run);

-- For each run that left requests in a persistent queue, what the last run of its job left there.
-- That is NULL if no run has gone on with the job. A JOBDIR has one run at a time.
CREATE TABLE job AS
SELECT earlier.run, earlier.crawl, earlier.queued, last.queued AS queued_later, max(last.stopped)
FROM linked AS earlier LEFT JOIN run AS last ON last.run = (
    SELECT run FROM linked
    WHERE link = earlier.link AND spider = earlier.spider AND may_follow = 1
    AND (stopped, run) > (earlier.stopped, earlier.run)
    AND NOT (earlier.jobdir AND started < earlier.stopped)
    ORDER BY stopped DESC, run DESC
)
WHERE earlier.queued GROUP BY earlier.run;

-- What is still queued for each origin. Workers that share a queue report the same requests, so
-- only a spider's last report counts, and only until another of its runs goes on at the origin.
CREATE TABLE still_queued AS
SELECT origin, spider, requests, cause, max(time) + coalesce(seconds, 0) AS resume_at
FROM queued JOIN run USING (run)
WHERE run NOT IN (SELECT run FROM job WHERE queued_later = 0) AND NOT EXISTS (
    SELECT 1 FROM visit JOIN run AS other USING (run)
    WHERE visit.origin = queued.origin AND last_request > queued.time
    AND other.spider = run.spider AND other.run != run.run
)
GROUP BY origin, spider;

-- The requests that each crawl left unsent at each origin.
CREATE TABLE unsent AS
SELECT crawl, origin, max(in_queue) AS queued, sum(held) AS held, sum(in_turn) AS in_turn
FROM (
    SELECT run, origin, requests AS in_queue, 0 AS held, 0 AS in_turn FROM queued
    UNION ALL
    SELECT run, origin, 0, requests * (outcome NOT NULL), requests * (outcome IS NULL) FROM waiting
)
JOIN run USING (run)
GROUP BY crawl, origin;
CREATE INDEX unsent_by_origin ON unsent (origin, crawl);

-- How each request ended in each crawl. With max(), SQLite takes the other columns from the same
-- row. A run that has not closed may still get an answer within Scrapy's default time-out.
CREATE TABLE crawl_request AS
SELECT crawl, origin, request, max(time) AS time, step.rowid AS step, page, 1 AS requests,
    CASE WHEN ended = 'lost' AND NOT closed AND time > stopped - 180 THEN 'in-flight' ELSE ended END
    AS ended
FROM step JOIN run USING (run)
GROUP BY origin, request, crawl;

-- A refused request goes back to the queue, so the last ones are among those left unsent.
UPDATE crawl_request SET ended = 'unsent' WHERE rowid IN (
    SELECT id FROM (
        SELECT crawl_request.rowid AS id, queued + held + in_turn AS unsent,
            row_number() OVER (PARTITION BY crawl, origin ORDER BY time DESC) AS place
        FROM crawl_request JOIN unsent USING (crawl, origin)
        WHERE ended = 'refused' AND page
    )
    WHERE place <= unsent
);

-- How each request ended in all the logs.
CREATE TABLE request AS
SELECT origin, request, max(time) AS time, step, page, requests, ended
FROM crawl_request
GROUP BY origin, request
HAVING ended != 'unsent';

-- The log has only the number of requests that a stop found in a pause or an outage.
INSERT INTO crawl_request
SELECT crawl, origin, NULL, time, NULL, 1, requests, outcome
FROM waiting JOIN run USING (run)
WHERE outcome IN ('given-up', 'unreachable');

INSERT INTO request
SELECT origin, request, time, step, page, requests, ended
FROM crawl_request LEFT JOIN recovered_by_later_crawl USING (crawl, origin)
WHERE step IS NULL AND recovered IS NULL;

-- What enforcing would have forbidden in a trial run.
CREATE TABLE would_forbid AS
SELECT DISTINCT run, url FROM decision JOIN run USING (run)
WHERE trial AND verdict IN ('disallowed', 'reserved', 'unreachable');
CREATE INDEX would_forbid_by_run ON would_forbid (run, url);

-- Each pause. `until` is its end as the site asked, and `kept_until` as far as its run went.
-- Workers report the same pause, so `before` and `kept_before` are how far earlier ones reach.
CREATE INDEX control_by_origin ON control (origin, time);
CREATE TABLE period AS
SELECT *, max(until) OVER earlier AS before, max(kept_until) OVER earlier AS kept_before
FROM (
    SELECT origin, time, cause, time + seconds AS until, min(time + seconds, stopped, coalesce((
        SELECT min(time) FROM control
        WHERE origin = pause.origin AND time > pause.time AND action = 'forget'
    ), stopped)) AS kept_until
    FROM pause JOIN run USING (run)
)
WINDOW earlier AS (
    PARTITION BY origin ORDER BY time ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
);
