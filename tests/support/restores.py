"""What a restore does to mail, without stopping a shared server."""


def roll_back(team, first_lost):
    """Lose this message and all later ones, so that the server gives their ids out again."""
    team.server.execute("DELETE FROM message_recipients WHERE message_id >= ?", first_lost)
    team.server.execute("DELETE FROM messages WHERE id >= ?", first_lost)
