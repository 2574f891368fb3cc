-- Every table of journal.sqlite3. A change to one raises FORMAT in database.py.
-- `scope` names the mailbox that a row is about, unless the comment says otherwise, and `written`
-- is when the row was last stored. Each comment names the one module that uses the table.
-- cleanup.py says how long rows are kept. A table with an index of its own has row ids, as SQLite
-- would otherwise prefer its primary key.

-- state/journal.py
CREATE TABLE entries (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, entry TEXT NOT NULL, hash TEXT NOT NULL);

-- state/writes.py
CREATE TABLE writes (
    id INTEGER PRIMARY KEY, mailbox TEXT NOT NULL, agent TEXT NOT NULL COLLATE NOCASE,
    operation TEXT NOT NULL, state TEXT NOT NULL, started REAL NOT NULL, detail TEXT NOT NULL,
    key TEXT, thread TEXT, message INTEGER);
CREATE INDEX open_writes ON writes (mailbox, state);
CREATE INDEX keyed_writes ON writes (mailbox, agent, key) WHERE key IS NOT NULL;
CREATE INDEX sent_writes ON writes (mailbox, message) WHERE message IS NOT NULL;
CREATE INDEX passing_writes ON writes (id) WHERE key IS NULL AND message IS NULL;

-- state/moved.py, for the whole host
CREATE TABLE prunes (
    scope TEXT, written REAL, first INTEGER, last INTEGER, previous TEXT, head TEXT, file TEXT,
    origin TEXT, PRIMARY KEY (scope, first)
) WITHOUT ROWID;

-- state/cleanup.py, for the whole host
CREATE TABLE last_cleanup (
    scope TEXT PRIMARY KEY, written REAL, entry INTEGER, at REAL
) WITHOUT ROWID;

-- state/places.py
CREATE TABLE waiters (
    scope TEXT, written REAL, agent TEXT COLLATE NOCASE, paths TEXT, "exclusive" INTEGER,
    ttl_seconds INTEGER, reason TEXT, id TEXT, "order" INTEGER, since REAL, until REAL,
    holders TEXT, withheld_by TEXT, ahead TEXT, PRIMARY KEY (scope, id)
) WITHOUT ROWID;

-- backends/base.py
CREATE TABLE ledger_facts (
    scope TEXT PRIMARY KEY, written REAL, zone_shift INTEGER, inactivity REAL, grace REAL,
    granted_id INTEGER, granted_until BLOB, first_seen TEXT
) WITHOUT ROWID;

-- backends/mcp/projects.py, for each server
CREATE TABLE server_projects (
    scope TEXT, written REAL, slug TEXT, key TEXT, fingerprint TEXT, witnesses TEXT,
    PRIMARY KEY (scope, slug)
) WITHOUT ROWID;

-- backends/mcp/folders.py
CREATE TABLE folder_globs (
    scope TEXT, written REAL, digest TEXT, PRIMARY KEY (scope, digest)
) WITHOUT ROWID;

-- engine/server_context.py
CREATE TABLE kept_active (
    scope TEXT, written REAL, agent TEXT COLLATE NOCASE, active REAL, kept REAL,
    PRIMARY KEY (scope, agent)
) WITHOUT ROWID;

-- project/name_rules.py
CREATE TABLE registrations (
    scope TEXT, written REAL, agent TEXT COLLATE NOCASE, PRIMARY KEY (scope, agent)
) WITHOUT ROWID;
CREATE TABLE replaced_names (
    scope TEXT, written REAL, asked TEXT COLLATE NOCASE, given TEXT, PRIMARY KEY (scope, asked)
) WITHOUT ROWID;
CREATE TABLE name_rules (scope TEXT PRIMARY KEY, written REAL, keeps_names INTEGER) WITHOUT ROWID;
CREATE TABLE activity_notes (
    scope TEXT, written REAL, agent TEXT COLLATE NOCASE, at REAL, PRIMARY KEY (scope, agent)
) WITHOUT ROWID;

-- project/gone_agents.py
CREATE TABLE absences (
    scope TEXT, written REAL, agent TEXT COLLATE NOCASE, why TEXT, activity TEXT, session_seen REAL,
    PRIMARY KEY (scope, agent)
) WITHOUT ROWID;

-- project/sessions.py
CREATE TABLE sessions (
    scope TEXT, written REAL, key TEXT COLLATE NOCASE, parent TEXT, process TEXT, model TEXT,
    seen REAL, inherited TEXT, name TEXT COLLATE NOCASE, is_registered INTEGER, children TEXT,
    started REAL, took TEXT, reserved TEXT, PRIMARY KEY (scope, key));
CREATE INDEX sessions_by_name ON sessions (scope, name);
CREATE INDEX sessions_by_process ON sessions (scope, process);

-- project/tool_calls.py
CREATE TABLE tool_uses (
    scope TEXT, written REAL, id TEXT, session TEXT, began REAL, ended REAL, words TEXT, shell TEXT,
    PRIMARY KEY (scope, id));
CREATE INDEX tool_uses_by_session ON tool_uses (scope, session, ended);

-- project/worktrees.py
CREATE TABLE worktree_writers (
    scope TEXT, written REAL, top TEXT, agent TEXT COLLATE NOCASE, stamp TEXT,
    PRIMARY KEY (scope, top)
) WITHOUT ROWID;

-- project/history/tenures.py
CREATE TABLE tenures (
    scope TEXT, written REAL, id TEXT, agent TEXT COLLATE NOCASE, top TEXT, git_dir TEXT,
    common_dir TEXT, stamp TEXT, prefix TEXT, branch TEXT, since REAL, last_held REAL,
    patterns TEXT, commits TEXT, marks TEXT, PRIMARY KEY (scope, id));

-- work/agents.py
CREATE TABLE activity (
    scope TEXT, written REAL, session TEXT, root TEXT, process TEXT, is_shared INTEGER, until REAL,
    claims INTEGER, is_suspended INTEGER, worktree TEXT, PRIMARY KEY (scope, session));
CREATE INDEX activity_by_root ON activity (scope, root);
CREATE INDEX activity_by_process ON activity (scope, process);

-- work/wakes.py
CREATE TABLE wakes (
    scope TEXT, written REAL, session TEXT, lock TEXT, in_a_row INTEGER, message INTEGER,
    has_begun INTEGER, due REAL, PRIMARY KEY (scope, session)
) WITHOUT ROWID;

-- work/steps.py
CREATE TABLE steps (
    scope TEXT, written REAL, session TEXT, id TEXT, asked REAL, began REAL, files TEXT,
    taken TEXT, worktrees TEXT, heads TEXT, versions TEXT, stashed TEXT,
    PRIMARY KEY (scope, session, id));

-- work/records.py
CREATE TABLE watched_files (
    scope TEXT, written REAL, worktree TEXT, path TEXT, stamp TEXT, digest TEXT,
    PRIMARY KEY (scope, worktree, path)
) WITHOUT ROWID;
CREATE TABLE work (
    scope TEXT, written REAL, worktree TEXT, path TEXT, session TEXT, digest TEXT, before TEXT,
    base TEXT, since REAL, claimed REAL, harm TEXT, is_doubtful INTEGER,
    not_own TEXT, PRIMARY KEY (scope, worktree, path, session));
CREATE INDEX work_by_session ON work (scope, session);

-- work/notices.py
CREATE TABLE told (
    scope TEXT, written REAL, subject TEXT COLLATE NOCASE, PRIMARY KEY (scope, subject)
) WITHOUT ROWID;
CREATE TABLE notices (
    scope TEXT, written REAL, session TEXT, worktree TEXT, path TEXT, kind TEXT, other TEXT,
    copy INTEGER, text TEXT, PRIMARY KEY (scope, session, worktree, path, kind, other, text)
) WITHOUT ROWID;

-- work/saved.py, for the whole host
CREATE TABLE saved (
    scope TEXT, written REAL, id INTEGER PRIMARY KEY AUTOINCREMENT, repository TEXT, worktree TEXT,
    path TEXT, session TEXT, agent TEXT COLLATE NOCASE, at REAL, size INTEGER, mode INTEGER,
    digest TEXT, fate TEXT);
CREATE INDEX saved_by_file ON saved (scope, worktree, path);

-- reservations/tracked.py
CREATE TABLE tracked (
    scope TEXT, written REAL, id INTEGER, path TEXT, agent TEXT COLLATE NOCASE, "exclusive" INTEGER,
    reason TEXT, expires REAL, touched REAL, respelled TEXT, released INTEGER, unswept_until REAL,
    loss TEXT, later_reasons TEXT, jobs TEXT, jobs_until REAL,
    PRIMARY KEY (scope, agent, id));
CREATE INDEX unreleased ON tracked (scope, released, agent);

-- reservations/notices.py
CREATE TABLE evictions (
    scope TEXT, written REAL, id INTEGER, agent TEXT COLLATE NOCASE, path TEXT, note TEXT,
    PRIMARY KEY (scope, id)
) WITHOUT ROWID;

-- reservations/agent_names.py
CREATE TABLE seats (
    scope TEXT, written REAL, agent TEXT COLLATE NOCASE, project TEXT, worktree TEXT, program TEXT,
    model TEXT, PRIMARY KEY (scope, agent)
) WITHOUT ROWID;

-- mail/lookup.py
CREATE TABLE recipients (
    scope TEXT, written REAL, message INTEGER, stamp TEXT, "to" TEXT, cc TEXT,
    PRIMARY KEY (scope, message)
) WITHOUT ROWID;
CREATE TABLE read_marks (
    scope TEXT, written REAL, agent TEXT COLLATE NOCASE, message INTEGER, stamp TEXT,
    PRIMARY KEY (scope, agent, message)
) WITHOUT ROWID;

-- mail/addressing.py
CREATE TABLE broadcasts (
    scope TEXT, written REAL, digest TEXT, "to" TEXT, PRIMARY KEY (scope, digest)
) WITHOUT ROWID;

-- mail/copies.py, for the whole host
CREATE TABLE sent_messages (
    scope TEXT, written REAL, write INTEGER, message INTEGER, stamp TEXT,
    PRIMARY KEY (scope, write, message)
) WITHOUT ROWID;

-- mail/copies.py
CREATE TABLE sent_copies (
    scope TEXT, written REAL, write INTEGER, place INTEGER, project TEXT, message INTEGER,
    PRIMARY KEY (scope, write, place)
) WITHOUT ROWID;
CREATE TABLE threads_abroad (
    scope TEXT, written REAL, thread TEXT COLLATE NOCASE, project TEXT,
    PRIMARY KEY (scope, thread, project)
) WITHOUT ROWID;

-- mail/stand_ins.py
CREATE TABLE unlabelled_stand_ins (
    scope TEXT, written REAL, address TEXT COLLATE NOCASE, program TEXT, model TEXT, task TEXT,
    PRIMARY KEY (scope, address)
) WITHOUT ROWID;

-- mail/consent.py, for the whole host
CREATE TABLE contact_policies (
    scope TEXT, written REAL, party TEXT COLLATE NOCASE, policy TEXT, PRIMARY KEY (scope, party)
) WITHOUT ROWID;
CREATE TABLE contact_answers (
    scope TEXT, written REAL, parties TEXT COLLATE NOCASE, accepted INTEGER, at REAL,
    PRIMARY KEY (scope, parties)
) WITHOUT ROWID;

-- products/slots.py
CREATE TABLE slots (
    scope TEXT, written REAL, slot TEXT, agent TEXT, branch TEXT, "exclusive" INTEGER, expires REAL,
    state TEXT, PRIMARY KEY (scope, slot, agent, branch)
) WITHOUT ROWID;

-- hosted_email/outbox.py, for each service
CREATE TABLE emails (
    scope TEXT, written REAL, write INTEGER, result TEXT, PRIMARY KEY (scope, write)
) WITHOUT ROWID;

-- hooks/news.py
CREATE TABLE mail_told (
    scope TEXT, written REAL, agent TEXT COLLATE NOCASE, message INTEGER, PRIMARY KEY (scope, agent)
) WITHOUT ROWID;

-- admin/grants.py, for the whole host
CREATE TABLE grants (
    scope TEXT, written REAL, digest TEXT, operation TEXT, options TEXT, target TEXT, subject TEXT,
    "by" TEXT, how TEXT, made REAL, used INTEGER, PRIMARY KEY (scope, digest)
) WITHOUT ROWID;

-- admin/roots.py, for the whole host
CREATE TABLE used_roots (
    scope TEXT, written REAL, root TEXT, PRIMARY KEY (scope, root)
) WITHOUT ROWID;

-- admin/prune.py, for the whole host
CREATE TABLE prune_drafts (scope TEXT PRIMARY KEY, written REAL, file TEXT) WITHOUT ROWID;
