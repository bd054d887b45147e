PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE tidemill_migrations (
    version       INTEGER PRIMARY KEY,
    oldest_format INTEGER NOT NULL -- the oldest format that may still use the database
) STRICT;
INSERT INTO tidemill_migrations VALUES(1,1);
CREATE TABLE tidemill_counters (
    last_id       INTEGER NOT NULL, -- numbers messages and places in line
    cancellations INTEGER NOT NULL  -- rises when a running message is cancelled, for other processes to see
) STRICT;
INSERT INTO tidemill_counters VALUES(31,1);
CREATE TABLE tidemill_messages (
    id               INTEGER PRIMARY KEY,
    status           TEXT NOT NULL DEFAULT 'pending',
    queue            TEXT NOT NULL,
    waiting_on       INTEGER NOT NULL DEFAULT 0,
    group_key        TEXT,
    priority         INTEGER NOT NULL,
    due_at           INTEGER NOT NULL,
    created_at       INTEGER NOT NULL,
    expires_at       INTEGER,
    completed_at     INTEGER,
    place            INTEGER,                    -- in its group's line
    attempts         INTEGER NOT NULL DEFAULT 0, -- not counting one that is running
    max_attempts     INTEGER NOT NULL,
    lapses           INTEGER NOT NULL DEFAULT 0,
    token            INTEGER,                    -- outlives the lease, so that a repeated outcome is recognised
    locked_by        TEXT,
    locked_until     INTEGER,
    cancel_requested INTEGER NOT NULL DEFAULT 0, -- it was cancelled under the lease that `token` names
    timeout_ms       INTEGER,
    idempotency_key  TEXT,
    debounce_key     TEXT,
    organization     TEXT,
    traceparent      TEXT,
    backoff          TEXT,
    payload          TEXT NOT NULL,              -- empty if it is in tidemill_payloads
    last_error       TEXT,
    metadata         TEXT,
    progress         TEXT,
    result           TEXT
) STRICT;
INSERT INTO tidemill_messages VALUES(1,'completed','job:com.example.notes/take_note',0,'in-line',100,1798761600000000,1798761600000000,NULL,1798761600000000,1,1,1,0,1011746236597275661,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'{"scheduledFor":"2027-01-01T00:00:00Z","trigger":"manual"}',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(2,'completed','job:shop/success',0,'in-line',100,1798761600000000,1798761600000000,NULL,1798761600000000,2,1,1,0,-6184740959762192704,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'{"scheduledFor":"2027-01-01T00:00:00Z","trigger":"manual"}',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(3,'completed','job:shop/degraded',0,'in-line',100,1798761600000000,1798761600000000,NULL,1798761600000000,3,1,1,0,-6184740959762192704,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'{"scheduledFor":"2027-01-01T00:00:00Z","trigger":"manual"}',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(4,'dlq','job:shop/failed',0,'in-line',100,1798761600000000,1798761600000000,NULL,1798761600000000,4,1,1,0,-6184740959762192704,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'{"scheduledFor":"2027-01-01T00:00:00Z","trigger":"manual"}','no report',NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(5,'dlq','job:shop/timeout',0,'in-line',100,1798761600000000,1798761600000000,NULL,1798761600000000,5,1,1,0,-6184740959762192704,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'{"scheduledFor":"2027-01-01T00:00:00Z","trigger":"manual"}','too slow',NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(6,'completed','job-failures:shop',0,NULL,100,1798761600000000,1798761600000000,NULL,1798761600000000,NULL,1,10,0,3372237004327126068,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'{"job":"timeout","scope":"shop","status":"timeout","reason":"too slow","scheduledFor":"2027-01-01T00:00:00Z","attempt":1}',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(7,'completed','job-failures:shop',0,NULL,100,1798761600000000,1798761600000000,NULL,1798761600000000,NULL,1,10,0,3372237004327126068,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'{"job":"failed","scope":"shop","status":"failed","reason":"no report","scheduledFor":"2027-01-01T00:00:00Z","attempt":1}',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(8,'running','job:shop/running',0,'in-line',100,1798761600000000,1798761600000000,NULL,NULL,8,0,1,0,-4291323896063031437,'worker-1',1798761630000000,0,NULL,NULL,NULL,NULL,NULL,NULL,'{"scheduledFor":"2027-01-01T00:00:00Z","trigger":"replay","data":"data"}',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(9,'completed','completed',0,NULL,100,1798761600000000,1798761600000000,NULL,1798761600000000,NULL,1,3,0,-298329609539858547,NULL,NULL,0,NULL,'order:1',NULL,NULL,NULL,NULL,'0',NULL,NULL,NULL,'42');
INSERT INTO tidemill_messages VALUES(10,'pending','released',0,NULL,100,1798761600000000,1798761600000000,NULL,NULL,NULL,0,3,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'0',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(11,'dlq','dead',0,NULL,100,1798761600000000,1798761600000000,NULL,1798761600000000,NULL,1,1,0,7716772880957746720,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'0','the server is busy',NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(12,'pending','blocked',1,NULL,100,1798761600000000,1798761600000000,NULL,NULL,NULL,0,3,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'0',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(13,'failed','failed',0,NULL,100,1798761600000000,1798761600000000,NULL,1798761600000000,NULL,1,3,0,8732454800345559102,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,'{"backoffMs":3600000,"backoffMultiplier":2.0,"maxRetryDelayMs":3600000,"jitter":false}','0','no such user',NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(14,'pending','retrying',0,NULL,100,1798765200000000,1798761600000000,NULL,NULL,NULL,1,3,0,600126838231969140,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,'{"backoffMs":3600000,"backoffMultiplier":2.0,"maxRetryDelayMs":3600000,"jitter":false}','0','the server is busy',NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(15,'pending','snoozed',0,NULL,100,1798765200000000,1798761600000000,NULL,NULL,NULL,0,3,0,4133655641304316368,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,'{"backoffMs":3600000,"backoffMultiplier":2.0,"maxRetryDelayMs":3600000,"jitter":false}','0',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(16,'pending','interrupted',0,NULL,100,1798761600000000,1798761600000000,NULL,NULL,NULL,0,3,0,5676467097994269837,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,'{"backoffMs":3600000,"backoffMultiplier":2.0,"maxRetryDelayMs":3600000,"jitter":false}','0',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(17,'cancelled','cancelled',0,NULL,100,1798761600000000,1798761600000000,NULL,1798761600000000,NULL,0,3,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'0',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(18,'pending','detailed',0,NULL,5,1798761600000000,1798761600000000,NULL,NULL,NULL,0,3,0,NULL,NULL,NULL,0,3600000,'order:2',NULL,'acme','00-0123456789abcdef0123456789abcdef-0123456789abcdef-01',NULL,'{"z":18446744073709551617,"a":"\u0000 é '' \\"}',NULL,'{"source":"shop"}',NULL,NULL);
INSERT INTO tidemill_messages VALUES(19,'pending','large',0,NULL,100,1798761600000000,1798761600000000,NULL,NULL,NULL,0,3,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(20,'pending','delayed',0,NULL,100,1798765200000000,1798761600000000,NULL,NULL,NULL,0,3,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'0',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(21,'pending','expiring',0,NULL,100,1798761600000000,1798761600000000,1798765200000000,NULL,NULL,0,3,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'0',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(22,'pending','paused',0,NULL,100,1798761600000000,1798761600000000,NULL,NULL,NULL,0,3,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'0',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(23,'dlq','expired',0,NULL,100,1798761600000000,1798761600000000,1798761630000000,1798761660000000,NULL,0,3,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'0','the message expired before it was completed',NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(24,'running','lapsed',0,NULL,100,1798761600000000,1798761600000000,NULL,NULL,NULL,0,3,1,8964327375416294748,'worker-1',1798761690000000,0,NULL,NULL,NULL,NULL,NULL,NULL,'0','the lease lapsed: its worker died, hung or lost the database',NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(25,'running','running',0,NULL,100,1798761660000000,1798761660000000,NULL,NULL,NULL,0,3,0,-3211846314159679570,'worker-1',1798761690000000,0,NULL,NULL,NULL,NULL,NULL,NULL,'0',NULL,NULL,'"half way"',NULL);
INSERT INTO tidemill_messages VALUES(26,'running','cancelling',0,NULL,100,1798761660000000,1798761660000000,NULL,NULL,NULL,0,3,0,179256776539766523,'worker-1',1798761690000000,1,NULL,NULL,NULL,NULL,NULL,NULL,'0',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(27,'running','debounced',0,NULL,100,1798761660000000,1798761660000000,NULL,NULL,NULL,0,3,0,3315068940587147232,'worker-1',1798761690000000,0,NULL,NULL,'page:7',NULL,NULL,NULL,'1',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(28,'pending','debounced',1,NULL,100,1798761660000000,1798761660000000,NULL,NULL,NULL,0,3,0,NULL,NULL,NULL,0,NULL,NULL,'page:7',NULL,NULL,NULL,'2',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(29,'running','ordered',0,'account-7',100,1798761660000000,1798761660000000,NULL,NULL,29,0,3,0,-7378746396362050556,'worker-1',1798761690000000,0,NULL,NULL,NULL,NULL,NULL,NULL,'1',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(30,'pending','ordered',0,'account-7',200,1798761660000000,1798761660000000,NULL,NULL,30,0,3,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'2',NULL,NULL,NULL,NULL);
INSERT INTO tidemill_messages VALUES(31,'pending','ordered',0,'account-7',1,1798761660000000,1798761660000000,NULL,NULL,31,0,3,0,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'3',NULL,NULL,NULL,NULL);
CREATE TABLE tidemill_payloads (
    message_id INTEGER PRIMARY KEY,
    payload    TEXT NOT NULL
) STRICT;
INSERT INTO tidemill_payloads VALUES(19,'"xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"');
CREATE TABLE tidemill_incidents (
    id         INTEGER PRIMARY KEY,
    message_id INTEGER NOT NULL,
    kind       TEXT NOT NULL,
    attempt    INTEGER NOT NULL,
    at         INTEGER NOT NULL,
    worker     TEXT,
    message    TEXT NOT NULL
) STRICT;
INSERT INTO tidemill_incidents VALUES(1,5,'failure',1,1798761600000000,'64bc3965-da5a-4530-8a9f-ea2c0aa65b15','too slow');
INSERT INTO tidemill_incidents VALUES(2,4,'failure',1,1798761600000000,'64bc3965-da5a-4530-8a9f-ea2c0aa65b15','no report');
INSERT INTO tidemill_incidents VALUES(3,11,'failure',1,1798761600000000,'worker-1','the server is busy');
INSERT INTO tidemill_incidents VALUES(4,13,'failure',1,1798761600000000,'worker-1','no such user');
INSERT INTO tidemill_incidents VALUES(5,14,'failure',1,1798761600000000,'worker-1','the server is busy');
INSERT INTO tidemill_incidents VALUES(6,16,'interruption',1,1798761600000000,'worker-1','the worker stopped');
INSERT INTO tidemill_incidents VALUES(7,23,'failure',1,1798761660000000,NULL,'the message expired before it was completed');
INSERT INTO tidemill_incidents VALUES(8,24,'lapse',1,1798761660000000,'worker-1','the lease lapsed: its worker died, hung or lost the database');
CREATE TABLE tidemill_keys (
    queue      TEXT NOT NULL,
    key        TEXT NOT NULL,
    message_id INTEGER NOT NULL,
    PRIMARY KEY (queue, key)
) STRICT, WITHOUT ROWID;
INSERT INTO tidemill_keys VALUES('completed','order:1',9);
INSERT INTO tidemill_keys VALUES('detailed','order:2',18);
CREATE TABLE tidemill_links (
    parent      INTEGER NOT NULL,
    child       INTEGER NOT NULL,
    is_follower INTEGER NOT NULL, -- a debounce follower, which is released however its parent ends
    PRIMARY KEY (parent, child)
) STRICT, WITHOUT ROWID;
INSERT INTO tidemill_links VALUES(9,10,0);
INSERT INTO tidemill_links VALUES(11,12,0);
INSERT INTO tidemill_links VALUES(27,28,1);
CREATE TABLE tidemill_turns (
    id        INTEGER PRIMARY KEY,
    queue     TEXT NOT NULL,
    group_key TEXT NOT NULL,
    at        INTEGER NOT NULL
) STRICT;
INSERT INTO tidemill_turns VALUES(1,'ordered','account-7',1798761660000000);
CREATE TABLE tidemill_starts (
    id           INTEGER PRIMARY KEY,
    queue        TEXT NOT NULL,
    group_key    TEXT NOT NULL, -- empty for the rate of the whole queue
    counts_until INTEGER NOT NULL,
    total_before INTEGER NOT NULL,
    total_after  INTEGER NOT NULL
) STRICT;
INSERT INTO tidemill_starts VALUES(1,'ordered','account-7',1798765260000000,0,1);
INSERT INTO tidemill_starts VALUES(2,'ordered','',1798765260000000,0,1);
CREATE TABLE tidemill_queues (
    queue           TEXT PRIMARY KEY,
    live            INTEGER NOT NULL,
    completed       INTEGER NOT NULL,
    failed          INTEGER NOT NULL,
    dlq             INTEGER NOT NULL,
    cancelled       INTEGER NOT NULL,
    completed_total INTEGER NOT NULL,
    failures_total  INTEGER NOT NULL,
    groups_go_first INTEGER NOT NULL DEFAULT 0 -- alternates while grouped and ungrouped messages compete
) STRICT, WITHOUT ROWID;
INSERT INTO tidemill_queues VALUES('blocked',1,0,0,0,0,0,0,0);
INSERT INTO tidemill_queues VALUES('cancelled',0,0,0,0,1,0,0,0);
INSERT INTO tidemill_queues VALUES('cancelling',1,0,0,0,0,0,0,0);
INSERT INTO tidemill_queues VALUES('completed',0,1,0,0,0,1,0,0);
INSERT INTO tidemill_queues VALUES('dead',0,0,0,1,0,0,1,0);
INSERT INTO tidemill_queues VALUES('debounced',2,0,0,0,0,0,0,0);
INSERT INTO tidemill_queues VALUES('delayed',1,0,0,0,0,0,0,0);
INSERT INTO tidemill_queues VALUES('detailed',1,0,0,0,0,0,0,0);
INSERT INTO tidemill_queues VALUES('expired',0,0,0,1,0,0,1,0);
INSERT INTO tidemill_queues VALUES('expiring',1,0,0,0,0,0,0,0);
INSERT INTO tidemill_queues VALUES('failed',0,0,1,0,0,0,1,0);
INSERT INTO tidemill_queues VALUES('interrupted',1,0,0,0,0,0,0,0);
INSERT INTO tidemill_queues VALUES('job-failures:shop',0,2,0,0,0,2,0,0);
INSERT INTO tidemill_queues VALUES('job:com.example.notes/take_note',0,1,0,0,0,1,0,0);
INSERT INTO tidemill_queues VALUES('job:shop/degraded',0,1,0,0,0,1,0,0);
INSERT INTO tidemill_queues VALUES('job:shop/failed',0,0,0,1,0,0,1,0);
INSERT INTO tidemill_queues VALUES('job:shop/running',1,0,0,0,0,0,0,0);
INSERT INTO tidemill_queues VALUES('job:shop/success',0,1,0,0,0,1,0,0);
INSERT INTO tidemill_queues VALUES('job:shop/timeout',0,0,0,1,0,0,1,0);
INSERT INTO tidemill_queues VALUES('lapsed',1,0,0,0,0,0,0,0);
INSERT INTO tidemill_queues VALUES('large',1,0,0,0,0,0,0,0);
INSERT INTO tidemill_queues VALUES('ordered',3,0,0,0,0,0,0,0);
INSERT INTO tidemill_queues VALUES('paused',1,0,0,0,0,0,0,0);
INSERT INTO tidemill_queues VALUES('released',1,0,0,0,0,0,0,0);
INSERT INTO tidemill_queues VALUES('retrying',1,0,0,0,0,0,1,0);
INSERT INTO tidemill_queues VALUES('running',1,0,0,0,0,0,0,0);
INSERT INTO tidemill_queues VALUES('snoozed',1,0,0,0,0,0,0,0);
CREATE TABLE tidemill_settings (
    queue  TEXT PRIMARY KEY,
    paused INTEGER NOT NULL,
    limits TEXT NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO tidemill_settings VALUES('job:com.example.notes/take_note',0,'{"groupConcurrency":1}');
INSERT INTO tidemill_settings VALUES('job:shop/cancelled',0,'{"groupConcurrency":1}');
INSERT INTO tidemill_settings VALUES('job:shop/degraded',0,'{"groupConcurrency":1}');
INSERT INTO tidemill_settings VALUES('job:shop/failed',0,'{"groupConcurrency":1}');
INSERT INTO tidemill_settings VALUES('job:shop/paused',0,'{"groupConcurrency":1}');
INSERT INTO tidemill_settings VALUES('job:shop/running',0,'{"groupConcurrency":1}');
INSERT INTO tidemill_settings VALUES('job:shop/success',0,'{"groupConcurrency":1}');
INSERT INTO tidemill_settings VALUES('job:shop/timeout',0,'{"groupConcurrency":1}');
INSERT INTO tidemill_settings VALUES('ordered',0,'{"concurrency":2,"rate":{"limit":100,"perMs":3600000},"groupConcurrency":1,"groupRate":{"limit":100,"perMs":3600000}}');
INSERT INTO tidemill_settings VALUES('paused',1,'{}');
CREATE TABLE tidemill_notes (
    kind       TEXT NOT NULL,
    key        TEXT NOT NULL,
    expires_at INTEGER,
    value      TEXT NOT NULL,
    PRIMARY KEY (kind, key)
) STRICT;
INSERT INTO tidemill_notes VALUES('objects','com.example.notes',NULL,'{"objects":[{"name":"note","fields":{"text":{"type":"text"}}}],"tenancy":{"posture":"single","organizations":[]}}');
INSERT INTO tidemill_notes VALUES('package-content','com.example.notes',NULL,'{"manifest":{"id":"com.example.notes","version":"1.0.0"},"jobs":[{"name":"take_note","schedule":{"type":"cron","expression":{"dialect":"cron","source":"@daily"},"timezone":"UTC"},"body":{"language":"js","source":"await ctx.api.object(`note`).insert({text: `hi`})","capabilities":["api.write"]},"enabled":true}],"mappings":[],"connectors":[],"objects":[{"name":"note","fields":{"text":{"type":"text"}}}],"functions":{},"queues":{}}');
INSERT INTO tidemill_notes VALUES('package','com.example.notes',NULL,'{"id":"com.example.notes","name":null,"version":"1.0.0","installedAt":"2027-01-01T00:00:00Z","jobs":["take_note"],"revision":"864c3066fe1a8512"}');
INSERT INTO tidemill_notes VALUES('idempotency-floor','86400000',1798848060000000,'{"secs":86400,"nanos":0}');
INSERT INTO tidemill_notes VALUES('retention-override','shop',NULL,'{"max_age":{"secs":2592000,"nanos":0},"organizations":{"acme":{"secs":259200,"nanos":0}}}');
CREATE TABLE tidemill_schedules (
    id                  INTEGER PRIMARY KEY,
    scope               TEXT NOT NULL,
    name                TEXT NOT NULL,
    revision            INTEGER NOT NULL, -- new with each write, which must name the one before
    next_run_at         INTEGER,
    paused              INTEGER NOT NULL,
    cancelled           INTEGER NOT NULL,
    skipped_count       INTEGER NOT NULL,
    last_message        INTEGER,
    last_run_at         INTEGER,
    last_status         TEXT,
    run_count           INTEGER NOT NULL DEFAULT 0,
    failure_count       INTEGER NOT NULL DEFAULT 0,
    schedule_type       TEXT NOT NULL,
    schedule_expression TEXT NOT NULL,
    timezone            TEXT,
    last_error          TEXT,
    definition          TEXT NOT NULL
) STRICT;
INSERT INTO tidemill_schedules VALUES(1,'com.example.notes','take_note',5341791269451026481,1798848000000000,0,0,0,1,1798761600000000,'success',1,0,'cron','@daily','UTC',NULL,'{"schedule":{"type":"cron","expression":{"dialect":"cron","source":"@daily"},"timezone":"UTC"},"misfire":"once","overlap":"skip","message":{"queue":"job:com.example.notes/take_note","data":null,"priority":100,"attempts":1}}');
INSERT INTO tidemill_schedules VALUES(2,'shop','cancelled',-6940151290144813797,NULL,0,1,0,NULL,NULL,NULL,0,0,'interval','3600000',NULL,NULL,'{"schedule":{"type":"interval","intervalMs":3600000},"misfire":"once","overlap":"skip","message":{"queue":"job:shop/cancelled","data":null,"priority":100,"attempts":1},"notify":true}');
INSERT INTO tidemill_schedules VALUES(3,'shop','degraded',-4093541407208264892,1798765200000000,0,0,0,3,1798761600000000,'degraded',1,0,'interval','3600000',NULL,'one row was refused','{"schedule":{"type":"interval","intervalMs":3600000},"misfire":"once","overlap":"skip","message":{"queue":"job:shop/degraded","data":null,"priority":100,"attempts":1},"notify":true}');
INSERT INTO tidemill_schedules VALUES(4,'shop','failed',8962712944435607800,1798804800000000,0,0,0,4,1798761600000000,'failed',1,1,'once','2027-01-01T12:00:00Z',NULL,'no report','{"schedule":{"type":"once","at":"2027-01-01T12:00:00Z"},"misfire":"once","overlap":"skip","message":{"queue":"job:shop/failed","data":null,"priority":100,"attempts":1},"notify":true}');
INSERT INTO tidemill_schedules VALUES(5,'shop','paused',4629905940524800352,1798765200000000,1,0,0,NULL,NULL,NULL,0,0,'interval','3600000',NULL,NULL,'{"schedule":{"type":"interval","intervalMs":3600000},"misfire":"once","overlap":"skip","message":{"queue":"job:shop/paused","data":null,"priority":100,"attempts":1},"notify":true}');
INSERT INTO tidemill_schedules VALUES(6,'shop','running',3007824550240620828,1801353600000000,0,0,0,8,NULL,NULL,0,0,'interval','2592000000',NULL,NULL,'{"schedule":{"type":"interval","intervalMs":2592000000},"misfire":"once","overlap":"skip","message":{"queue":"job:shop/running","data":null,"priority":100,"attempts":1},"notify":true}');
INSERT INTO tidemill_schedules VALUES(7,'shop','success',-4685773760828810507,1798768800000000,0,0,0,2,1798761600000000,'success',1,0,'cron','0 3 * * *','Europe/Berlin',NULL,'{"schedule":{"type":"cron","expression":{"dialect":"cron","source":"0 3 * * *"},"timezone":"Europe/Berlin"},"misfire":"once","overlap":"skip","message":{"queue":"job:shop/success","data":null,"priority":100,"attempts":1},"notify":true}');
INSERT INTO tidemill_schedules VALUES(8,'shop','timeout',2073358961924393365,1798765200000000,0,0,0,5,1798761600000000,'timeout',1,1,'interval','3600000',NULL,'too slow','{"schedule":{"type":"interval","intervalMs":3600000},"misfire":"once","overlap":"skip","message":{"queue":"job:shop/timeout","data":null,"priority":100,"attempts":1},"notify":true}');
INSERT INTO tidemill_schedules VALUES(9,'','digest:42',-7956991194113161542,1798844400000000,0,0,0,NULL,NULL,NULL,0,0,'cron','0 8 * * *','Asia/Tokyo',NULL,'{"schedule":{"type":"cron","expression":{"dialect":"cron","source":"0 8 * * *"},"timezone":"Asia/Tokyo"},"misfire":"once","overlap":"allow","message":{"queue":"digest","data":42,"priority":100,"attempts":3}}');
CREATE TABLE tidemill_schedule_changes (count INTEGER NOT NULL) STRICT;
INSERT INTO tidemill_schedule_changes VALUES(5);
CREATE TABLE tidemill_runs (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    scope         TEXT NOT NULL,
    job_name      TEXT NOT NULL,
    message_id    INTEGER NOT NULL,
    token         INTEGER NOT NULL,
    attempt       INTEGER NOT NULL,
    scheduled_for INTEGER NOT NULL,
    "trigger"     TEXT NOT NULL,
    worker        TEXT NOT NULL,
    started_at    INTEGER NOT NULL,
    completed_at  INTEGER,
    status        TEXT NOT NULL DEFAULT 'running',
    handed_back   INTEGER NOT NULL DEFAULT 0,
    error         TEXT,
    log           TEXT,
    detail        TEXT
) STRICT;
INSERT INTO tidemill_runs VALUES(1,'com.example.notes','take_note',1,1011746236597275661,1,1798761600000000,'manual','72a824ec-3d89-4058-8d10-c6c30f22161b',1798761600000000,1798761600000000,'success',0,NULL,NULL,NULL);
INSERT INTO tidemill_runs VALUES(2,'shop','timeout',5,-6184740959762192704,1,1798761600000000,'manual','64bc3965-da5a-4530-8a9f-ea2c0aa65b15',1798761600000000,1798761600000000,'timeout',0,'too slow',replace('a line of log\n','\n',char(10)),NULL);
INSERT INTO tidemill_runs VALUES(3,'shop','success',2,-6184740959762192704,1,1798761600000000,'manual','64bc3965-da5a-4530-8a9f-ea2c0aa65b15',1798761600000000,1798761600000000,'success',0,NULL,replace('a line of log\n','\n',char(10)),'[1,2]');
INSERT INTO tidemill_runs VALUES(4,'shop','degraded',3,-6184740959762192704,1,1798761600000000,'manual','64bc3965-da5a-4530-8a9f-ea2c0aa65b15',1798761600000000,1798761600000000,'degraded',0,'one row was refused',replace('a line of log\n','\n',char(10)),NULL);
INSERT INTO tidemill_runs VALUES(5,'shop','failed',4,-6184740959762192704,1,1798761600000000,'manual','64bc3965-da5a-4530-8a9f-ea2c0aa65b15',1798761600000000,1798761600000000,'failed',0,'no report',replace('a line of log\n','\n',char(10)),NULL);
INSERT INTO tidemill_runs VALUES(6,'shop','running',8,-4291323896063031437,1,1798761600000000,'replay','worker-1',1798761600000000,NULL,'running',0,NULL,NULL,NULL);
CREATE TABLE IF NOT EXISTS "note" ("id" TEXT NOT NULL PRIMARY KEY, "text" TEXT);
INSERT INTO note VALUES('01a2df2c-3533-7000-92eb-c35676ca3dd2','hi');
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('tidemill_runs',6);
CREATE INDEX tidemill_by_queue ON tidemill_messages (queue);
CREATE INDEX tidemill_ready ON tidemill_messages (queue, group_key, priority, due_at)
    WHERE status = 'pending' AND waiting_on = 0;
CREATE INDEX tidemill_blocked ON tidemill_messages (queue)
    WHERE waiting_on > 0 AND status = 'pending';
CREATE INDEX tidemill_running ON tidemill_messages (queue, locked_until)
    WHERE status = 'running';
CREATE INDEX tidemill_unfinished ON tidemill_messages (queue, status)
    WHERE completed_at IS NOT NULL AND status <> 'completed';
CREATE INDEX tidemill_expiring ON tidemill_messages (expires_at)
    WHERE expires_at IS NOT NULL AND status = 'pending' AND waiting_on = 0;
CREATE INDEX tidemill_debounced ON tidemill_messages (queue, debounce_key)
    WHERE debounce_key IS NOT NULL AND completed_at IS NULL;
CREATE INDEX tidemill_group_line ON tidemill_messages (queue, group_key, place)
    WHERE group_key IS NOT NULL AND status = 'pending' AND waiting_on = 0;
CREATE INDEX tidemill_group_running ON tidemill_messages (queue, group_key)
    WHERE group_key IS NOT NULL AND status = 'running';
CREATE INDEX tidemill_incidents_by_message ON tidemill_incidents (message_id);
CREATE INDEX tidemill_links_by_child ON tidemill_links (child);
CREATE UNIQUE INDEX tidemill_turns_by_group ON tidemill_turns (queue, group_key);
CREATE INDEX tidemill_turns_by_time ON tidemill_turns (queue, at);
CREATE INDEX tidemill_starts_by_group ON tidemill_starts (queue, group_key, counts_until);
CREATE INDEX tidemill_starts_by_time ON tidemill_starts (counts_until);
CREATE VIEW sys_job_queue AS
SELECT id,
       queue,
       coalesce(nullif(payload, ''), (SELECT payload FROM tidemill_payloads WHERE message_id = id)) AS payload_json,
       status,
       priority,
       attempts + (status = 'running') AS attempts,
       max_attempts,
       lapses,
       strftime('%Y-%m-%dT%H:%M:%fZ', created_at / 1000 / 1000.0, 'unixepoch') AS created_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', due_at / 1000 / 1000.0, 'unixepoch') AS scheduled_for,
       strftime('%Y-%m-%dT%H:%M:%fZ', completed_at / 1000 / 1000.0, 'unixepoch') AS completed_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', expires_at / 1000 / 1000.0, 'unixepoch') AS expires_at,
       locked_by,
       strftime('%Y-%m-%dT%H:%M:%fZ', locked_until / 1000 / 1000.0, 'unixepoch') AS locked_until,
       iif(status = 'pending', waiting_on, 0) AS waiting_on,
       last_error,
       idempotency_key,
       debounce_key,
       group_key,
       organization,
       metadata,
       progress,
       result
FROM tidemill_messages;
CREATE UNIQUE INDEX tidemill_schedules_by_id ON tidemill_schedules (scope, name);
CREATE INDEX tidemill_schedules_by_name ON tidemill_schedules (name, scope) WHERE scope > '';
CREATE INDEX tidemill_schedules_due ON tidemill_schedules (next_run_at, scope) WHERE NOT paused;
CREATE UNIQUE INDEX tidemill_runs_by_lease ON tidemill_runs (message_id, token);
CREATE INDEX tidemill_runs_by_job ON tidemill_runs (scope, job_name);
CREATE INDEX tidemill_runs_by_status ON tidemill_runs (status);
CREATE INDEX tidemill_runs_ended ON tidemill_runs (completed_at) WHERE completed_at IS NOT NULL;
CREATE VIEW sys_job AS
SELECT name,
       scope,
       schedule_type,
       schedule_expression,
       timezone,
       NOT (paused OR cancelled) AS active,
       paused,
       iif(paused, NULL, strftime('%Y-%m-%dT%H:%M:%fZ', next_run_at / 1000 / 1000.0, 'unixepoch')) AS next_run_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', last_run_at / 1000 / 1000.0, 'unixepoch') AS last_run_at,
       last_status,
       last_error,
       run_count,
       failure_count,
       skipped_count
FROM tidemill_schedules WHERE scope > '';
CREATE VIEW sys_job_run AS
SELECT id,
       job_name,
       scope,
       status,
       strftime('%Y-%m-%dT%H:%M:%fZ', scheduled_for / 1000 / 1000.0, 'unixepoch') AS scheduled_for,
       strftime('%Y-%m-%dT%H:%M:%fZ', started_at / 1000 / 1000.0, 'unixepoch') AS started_at,
       strftime('%Y-%m-%dT%H:%M:%fZ', completed_at / 1000 / 1000.0, 'unixepoch') AS completed_at,
       (completed_at - started_at) / 1000 AS duration_ms,
       attempt,
       "trigger",
       error,
       log,
       detail,
       message_id,
       worker
FROM tidemill_runs;
COMMIT;
