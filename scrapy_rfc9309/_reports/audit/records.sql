-- The records of the logs. `run` and `origin` are numbers that the loader gives out.

-- Each decision, response, give_up and dropped record is a step of a request. `ended` is how the
-- request has ended if no step follows, as named in ends.py. `page` is false for a subresource.
CREATE TABLE step (
    run, origin, time, request, url, method, page, ended, verdict, status, latency, cached
);
-- The decisions that forbid a request, or that an override has made.
CREATE TABLE decision (
    run, origin, time, url, verdict, rule, line, override, reason, purpose, source, withheld
);
-- `rate` is 0 if no limit was in force, and NULL for a subresource, which owes no delay.
CREATE TABLE send (run, origin, time, url, gap, clock, rate);
-- A row for each of the project's own limits that a send counts against.
CREATE TABLE counted (run, entry, counter, time, url, cost);

-- These have the columns of the records of the same name.
CREATE TABLE fetch (run, origin, time, status, result, cause);
CREATE TABLE tdmrep (run, origin, time, status);
CREATE TABLE pause (run, origin, time, seconds, cause, scope);
CREATE TABLE quota (run, origin, time, "limit", scope);
CREATE TABLE control (run, origin, time, action, seconds, rate, reason);
CREATE TABLE queued (run, origin, time, requests, cause, seconds);
CREATE TABLE waiting (run, origin, time, requests, cause, outcome);

CREATE TABLE run (
    run INTEGER PRIMARY KEY, crawl, spider, started, stopped, closed, trial, jobdir, queued,
    has_responses, has_records, got_pages
);
