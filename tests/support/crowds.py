"""Many agents and much mail, put straight into the database: the server would take minutes."""

_COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) "


def add_crowd(team, agents, messages):
    """Each message is from GreenCastle to one of the new agents, who has not acknowledged it."""
    [sender] = team.rows("agents", "name = ?", team.green.agent)
    copied = [name for name in dict(sender) if name not in ("id", "name")]
    team.server.execute(
        f"{_COUNTING} INSERT INTO agents (name, {', '.join(copied)}) "
        f"SELECT 'Crowd' || id || 'x' || i, {', '.join(copied)} FROM n, agents WHERE id = ?",
        agents,
        sender["id"],
    )
    first = team.rows("agents", "name LIKE 'Crowd%'")[0]["id"]
    team.server.execute(
        f"{_COUNTING} INSERT INTO messages (project_id, sender_id, thread_id, subject, body_md, "
        "importance, ack_required, created_ts) SELECT ?, ?, 'crowd', 'Step ' || i, 'Notes', "
        "'normal', 1, datetime('now', '-1 hour') FROM n",
        messages,
        sender["project_id"],
        sender["id"],
    )
    team.server.execute(
        "INSERT INTO message_recipients (message_id, agent_id, kind) SELECT id, ? + id % ?, 'to' "
        "FROM messages WHERE project_id = ? AND thread_id = 'crowd'",
        first,
        agents,
        sender["project_id"],
    )
