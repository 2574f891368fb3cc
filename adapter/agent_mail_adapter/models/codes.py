"""Every code that a receipt can carry. No call loads this.

`scripts/generate.py` makes `docs/codes.md` and the type `Code` from it.
"""

from typing import NamedTuple


class Row(NamedTuple):
    outcomes: str
    """Separated by spaces."""
    meaning: str
    remedy: str = "Nothing."


CODES_BY_SUBJECT = {
    "Calls and this host": {
        "bad_request": Row(
            "invalid",
            "An option or argument is missing, unknown or has a wrong value.",
            "Correct the fields that `errors` names.",
        ),
        "timeout": Row(
            "degraded unavailable",
            "The call ran out of time, and a write may have been sent.",
            "Run `ama status`, then call again with a longer `--timeout`.",
        ),
        "nothing_sent": Row("degraded", "Time ran out before any write was sent.", "Call again."),
        "interrupted": Row(
            "degraded", "A signal ended the call.", "Run `ama status` to see what was done."
        ),
        "internal_error": Row(
            "degraded", "The adapter has a bug.", "Run `ama status`, and report the receipt."
        ),
        "local_failure": Row(
            "degraded",
            "This host failed the call, for example on a file that it could not read.",
            "Mend what the summary names.",
        ),
        "sandboxed": Row(
            "unavailable",
            "The coding client's sandbox keeps `ama` from its state folder or the server.",
            "Use the tools of `ama serve`, which runs outside the sandbox.",
        ),
        "no_resident": Row(
            "unavailable degraded ok",
            "No resident runs. Commands work without it, and start more slowly.",
            "Run `ama resident start`.",
        ),
        "damaged_state": Row(
            "refused",
            "A file that the adapter keeps cannot be read.",
            "Restore it, or move it away and set up again.",
        ),
        "newer_state": Row(
            "refused", "A newer release wrote the state folder.", "Upgrade the adapter."
        ),
        "state_exposed": Row(
            "degraded", "Other users have access to the state folder.", "Take their access away."
        ),
        "write_unknown": Row(
            "degraded",
            "An earlier write got no reply and may still land, so it was not repeated.",
            "Call again later, or give it up with `ama abandon`.",
        ),
        "nothing_to_abandon": Row(
            "refused",
            "There is no such unresolved write.",
            "Take the id from `unresolved` in `ama status`.",
        ),
        "single_writer": Row("skipped", "Fewer than two writers need no coordination."),
        "other_agent": Row(
            "refused",
            "This `ama serve` acts as one agent, and the call named another.",
            "Start a server for the other agent.",
        ),
    },
    "Reaching the server": {
        "unreachable": Row(
            "unavailable degraded",
            "No connection to the server could be made.",
            "Run `ama doctor`, and have the server's owner start it.",
        ),
        "tls_failed": Row(
            "unavailable degraded",
            "The TLS connection failed, for example on a certificate that is not trusted.",
            "Mend the certificate, or this host's trust in it.",
        ),
        "wrong_endpoint": Row(
            "unavailable degraded",
            "The address is no MCP endpoint.",
            "Use the server's `/mcp/` or `/api/` path.",
        ),
        "session_lost": Row(
            "unavailable degraded", "The server keeps ending its MCP session.", "Call again."
        ),
        "no_token": Row(
            "refused",
            "The variable that `--token-env` names, or the `--token-file`, has no usable token.",
            "Export the variable, and give its name without `$`; or mend the file.",
        ),
        "plain_text_token": Row(
            "refused",
            "The token would travel in clear text.",
            "Use https, or bind with `--allow-plain-token`.",
        ),
        "unauthorized": Row(
            "refused", "The server does not accept the token or API key.", "Supply the right one."
        ),
        "forbidden": Row(
            "refused",
            "The server does not let this token or API key do this.",
            "Ask the server's operator for the right.",
        ),
        "rate_limited": Row("refused", "The server had too many requests.", "Call again later."),
        "http_error": Row(
            "degraded",
            "The server answered with an unexpected HTTP status.",
            "Run `ama doctor`; after a write, run `ama status`.",
        ),
        "request_too_large": Row(
            "refused",
            "The server, or a proxy before it, refuses a request of this size.",
            "Send less.",
        ),
        "reply_lost": Row(
            "degraded",
            "The reply broke off.",
            "Make the same call again, which looks for its write first.",
        ),
        "reply_too_large": Row("degraded", "The reply is over 64 MiB.", "Ask for less."),
        "bad_reply": Row(
            "degraded",
            "The reply lacks what was asked for, or cannot be understood.",
            "Run `ama doctor`; after a write, run `ama status`.",
        ),
        "server_error": Row(
            "refused degraded",
            "The server reported an error of its own.",
            "Read its words in the summary.",
        ),
        "unsupported": Row(
            "refused",
            "This server or `am` cannot do what was asked.",
            "See what it lacks in `ama doctor`.",
        ),
        "jobs_missing": Row(
            "degraded",
            "The server or `am` lacks something that the adapter needs.",
            "Follow the remedy in `checks`.",
        ),
        "unverified": Row(
            "degraded",
            "A write was sent, but its effect could not be read back.",
            "Make the same call again, which looks for it first.",
        ),
        "not_observed": Row(
            "degraded",
            "The server took the request, but does not show its effect.",
            "Look again before you rely on it.",
        ),
        "wrong_project": Row(
            "degraded", "The server answered for another project.", "Run `ama doctor`."
        ),
    },
    "The `am` program": {
        "no_am": Row(
            "unavailable degraded",
            "The `am` program cannot be run.",
            "Install it where the binding says.",
        ),
        "not_am": Row(
            "unavailable degraded",
            "The program does not answer as `am` does.",
            "Name the right program.",
        ),
        "not_sent": Row(
            "refused unavailable degraded",
            "A check before `am` was started failed and gave no finer cause.",
            "Read the summary.",
        ),
        "am_failed": Row(
            "degraded",
            "`am` ended with an error that does not show whether it did anything.",
            "Run `ama status` before you call again.",
        ),
        "am_crashed": Row(
            "degraded", "`am` ended abnormally.", "Run `ama status` before you call again."
        ),
        "queued": Row(
            "degraded",
            "`am` queued the write for later, which is not the same as done.",
            "Make the same call again later.",
        ),
        "mailbox_busy": Row(
            "degraded", "Another process is using the mailbox.", "Call again shortly."
        ),
        "argument_too_long": Row(
            "refused", "A value is too long for a command line on this system.", "Shorten it."
        ),
        "unsendable_text": Row(
            "refused",
            "A value holds a character that no command line can carry.",
            "Take the character out.",
        ),
        "bodies_not_shown": Row(
            "degraded",
            "This `am` does not show message bodies.",
            "Use an `am` that does, or a server.",
        ),
        "not_shown": Row(
            "degraded",
            "`am` does not show the message or acknowledgement that it took.",
            "Make the same call again, which looks for it first.",
        ),
        "listings_differ": Row(
            "degraded", "The two reservation listings of `am` do not agree.", "Call again."
        ),
        "unusable_database": Row(
            "refused",
            "`am` would cut the database's path at a `?`.",
            "Move the database to a path without one.",
        ),
    },
    "Projects": {
        "created": Row("ok", "The project is bound to a new ledger."),
        "joined": Row("ok", "The project is bound to a ledger that was there."),
        "ledger_awaited": Row(
            "ok",
            "The project is bound, and `am` makes its ledger when the first agent registers.",
            "Run `ama register`.",
        ),
        "already_bound": Row(
            "ok refused",
            "The project has a binding: the same one if `ok`, another if `refused`.",
            "To change it, run `ama-admin rebind`.",
        ),
        "not_bound": Row("refused degraded", "The project has no binding.", "Run `ama bind`."),
        "not_project_root": Row(
            "refused", "The folder lies inside a repository.", "Name the repository's top folder."
        ),
        "clone_is_bound": Row(
            "refused",
            "Another clone of this repository is bound.",
            "Join its ledger, or keep apart, with `--project-key`.",
        ),
        "ledger_in_use": Row(
            "refused",
            "The ledger is shared with another repository, or would be.",
            "Bind with `--project-key` and `--prefix`.",
        ),
        "several_ledgers": Row(
            "refused",
            "The server has several ledgers for this repository.",
            "Choose one with `--project-key`.",
        ),
        "split_ledgers": Row(
            "degraded",
            "The repository has a second ledger, whose agents do not see this one.",
            "Follow the remedy in `checks`.",
        ),
        "slug_collision": Row(
            "refused",
            "The server would merge this project with a different one.",
            "Bind with a distinct `--project-key`.",
        ),
        "unsupported_identity": Row(
            "refused",
            "The server does not find a project after creating it.",
            "Run it with `PROJECT_IDENTITY_MODE=dir`.",
        ),
        "wrong_root": Row(
            "refused degraded",
            "The storage root that was named is not the one in use.",
            "Name the root that the server runs on.",
        ),
        "wrong_database": Row(
            "refused",
            "The database that was named is not the one in use.",
            "Name the one in the summary.",
        ),
        "database_unknown": Row(
            "refused",
            "The place of the root's database is not known.",
            "Name it with `--database`.",
        ),
        "archive_missing": Row(
            "degraded",
            "The storage root has no archive of this ledger.",
            "Follow the remedy in `checks`.",
        ),
        "other_mode": Row(
            "ownership_conflict",
            "The storage root is bound in the other mode.",
            "Use that mode, or run `ama-admin rebind`.",
        ),
        "other_endpoint": Row(
            "ownership_conflict",
            "The storage root is bound to another server or `am`.",
            "Use that one, or run `ama-admin rebind`.",
        ),
        "other_owner": Row(
            "ownership_conflict",
            "Another process owns the storage root.",
            "Work through it, or have whoever started it stop it.",
        ),
        "second_owner": Row(
            "ownership_conflict",
            "More than one process runs on the storage root.",
            "Have whoever started the second one stop it.",
        ),
        "mailbox_changed": Row(
            "degraded",
            "A different mailbox now answers, so earlier ids and keys mean nothing.",
            "An operator can accept it with `ama-admin rebind`.",
        ),
        "mailbox_unproven": Row(
            "degraded",
            "The server no longer shows which mailbox this is.",
            "An operator can confirm it with `ama-admin rebind`.",
        ),
        "unknown_project": Row(
            "refused", "The server has no such project.", "Check the other project's path."
        ),
        "other_server": Row(
            "refused",
            "The other project is bound to another storage root.",
            "Bind both to one root, if they are to exchange mail.",
        ),
    },
    "Agents": {
        "not_registered": Row(
            "refused", "The agent is not registered in this project.", "Run `ama register`."
        ),
        "name_in_use": Row(
            "refused",
            "The name belongs to an agent of another project, to its stand-in, or to a person.",
            "Choose another name.",
        ),
        "name_at_work": Row(
            "refused",
            "An agent with this name is at work in another session, worktree or host.",
            "Choose another name, or give `--take-over` if that agent was you and has stopped.",
        ),
        "name_shared": Row(
            "ok",
            "The name is registered, and was in use elsewhere a short while ago.",
            "Nothing after your own restart. Otherwise register another name.",
        ),
        "already_retired": Row("ok", "The agent was retired before this call."),
        "name_refused": Row(
            "refused",
            "The server takes only names of its own kind.",
            "Use a name such as BlueLake, or `--generate-name`.",
        ),
        "name_replaced": Row(
            "refused",
            "The server replaced the name with one of its own, or would.",
            "Use `--generate-name`, and work under the name that it gives.",
        ),
        "profile_fixed": Row(
            "refused",
            "On this server, changing the agent's program, model or task would make another agent.",
            "Keep the profile.",
        ),
        "agent_token_needed": Row(
            "refused degraded",
            "The server wants the agent's token, and this host has none that it accepts.",
            "Hand it over with `ama agent-token`.",
        ),
        "agent_token_lost": Row(
            "degraded",
            "The agent was registered, but its token was lost with the reply.",
            "Register another name, or get the token from the server's operator.",
        ),
        "wrong_agent_token": Row(
            "refused",
            "The token was not kept, as the server refuses it or cannot confirm it.",
            "Check that it is this agent's token.",
        ),
    },
    "Reservations": {
        "already_held": Row("ok", "The caller already held every path for long enough."),
        "extended": Row("ok", "A reservation that the caller already had was made longer."),
        "blocks_mail": Row(
            "ok",
            "The paths are held, and the server blocks other agents' mail while they are.",
            "Release them soon, or reserve narrower paths.",
        ),
        "already_renewed": Row("ok", "An earlier try had renewed the reservations."),
        "already_released": Row("ok", "A reservation or slot that was named had already ended."),
        "overlap": Row(
            "conflict",
            "Another agent holds an overlapping path.",
            "Do not edit; wait, or write to the holder.",
        ),
        "queued_behind": Row(
            "conflict",
            "An earlier waiter on this host wants an overlapping path.",
            "Do not edit; reserve with `--wait` to take your turn, or take other work.",
        ),
        "deadlock": Row(
            "conflict",
            "The wait would close a cycle of agents that wait for each other.",
            "Release what the others wait for, then ask for all of your paths in one call.",
        ),
        "beaten": Row(
            "conflict not_held",
            "Another agent's overlapping reservation won a race with the caller's.",
            "Do not edit; release yours, then wait or write to the holder.",
        ),
        "withheld": Row(
            "conflict",
            "The server would not reserve a path, as its own reading sees a conflict.",
            "Release what is in `left`, or write to the holder.",
        ),
        "not_reserved": Row(
            "not_held",
            "The caller holds no reservation that covers the path.",
            "Reserve it before you edit.",
        ),
        "lease_ended": Row(
            "not_held", "The reservation ran out.", "Reserve again before you edit."
        ),
        "lease_lost": Row(
            "not_held",
            "The reservation ended without its holder's release.",
            "Stop editing, and reserve again.",
        ),
        "lease_unproven": Row(
            "not_held",
            "The server was out of reach for so long that it may have dropped the reservation.",
            "Stop editing, and run `ama status`.",
        ),
        "heartbeat_missed": Row(
            "not_held",
            "The work showed no sign of life in time, so its reservation was given back.",
            "Stop editing; find out why it hung, and run it again.",
        ),
        "renewal_limit": Row(
            "not_held",
            "The time allowed for renewing ran out during the work.",
            "Run it again with a higher limit.",
        ),
        "behind": Row(
            "refused",
            "The caller's worktree lacks an earlier holder's work, and it asked to be stopped.",
            "Merge the commits in `behind`, or have the work committed, and call again.",
        ),
        "behind_unknown": Row(
            "ok degraded",
            "Git could not show whether the caller's worktree lacks an earlier holder's work.",
            "Mend what `not_observed` names, and run `ama check`.",
        ),
        "other_exclusivity": Row(
            "refused",
            "The caller holds the path or slot as shared and asked for exclusive, or the reverse.",
            "Release it first.",
        ),
        "ttl_too_long": Row("refused", "More than 24 hours would be left.", "Ask for less."),
        "unknown_reservation": Row(
            "refused",
            "The project has no reservation with this id, or the caller none with this path or "
            "reason.",
            "Take the id from `ama reservations`.",
        ),
        "not_yours": Row("refused", "The reservation is another agent's.", "Name one of your own."),
        "wider_reservation": Row(
            "refused",
            "The caller holds the path by a reservation that covers more.",
            "Release that reservation by its id or whole pattern, or keep it.",
        ),
        "other_holder": Row(
            "refused",
            "The reservation does not belong to the holder that was named.",
            "Check the id and the holder.",
        ),
        "holder_active": Row(
            "refused",
            "The server counts the holder as active, so it releases nothing by force.",
            "Ask the holder, or wait until the time in the summary. For a dead or hung holder, "
            "ask an operator for `ama-admin evict`.",
        ),
        "partly_reserved": Row(
            "degraded",
            "Only some of the paths are reserved.",
            "Make the same call again, or release what is in `left`.",
        ),
        "ttl_not_granted": Row(
            "degraded",
            "The server does not show every path held for the time asked.",
            "See `left` for what is held, and until when.",
        ),
        "conflict_unexplained": Row(
            "degraded",
            "The server reported a conflict that its listing does not show.",
            "Release what is in `left`, or ask the other agents before you edit.",
        ),
        "not_renewed": Row(
            "degraded",
            "The server does not show the longer reservation.",
            "Rely only on the earlier end, and call again.",
        ),
        "not_released": Row(
            "degraded",
            "The release was not seen to take effect.",
            "Run `ama status`, and release again.",
        ),
        "listing_failed": Row(
            "degraded",
            "The server could not list the reservations, perhaps for a malformed pattern.",
            "Run `ama doctor`.",
        ),
        "listing_incomplete": Row(
            "degraded",
            "The server's listing may hide reservations.",
            "Call again; if it stays, release some.",
        ),
        "pattern_fails_server": Row(
            "degraded",
            "The server fails on another agent's pattern, so nothing was reserved.",
            "Ask that agent to release it and to escape its brackets.",
        ),
        "harmful_pattern": Row(
            "degraded",
            "A reserved pattern does harm beyond the files that it names.",
            "Follow the remedy in `checks`.",
        ),
    },
    "Mail": {
        "already_sent": Row("ok", "The message had been sent, and was not sent again."),
        "more_mail": Row(
            "ok",
            "There may be more messages than are shown.",
            "Raise `--limit`, or narrow the call.",
        ),
        "no_mail": Row(
            "no_mail", "No matching mail arrived in time.", "Wait again; silence is not agreement."
        ),
        "not_acknowledged": Row(
            "ack_pending", "A recipient has not acknowledged.", "Wait for those in `pending`."
        ),
        "mail_blocked": Row(
            "conflict refused",
            "A reservation makes the server block the message.",
            "Send again once it has ended.",
        ),
        "key_reused": Row("refused", "The key stands for other content.", "Use a new key."),
        "maybe_read": Row(
            "ok",
            "The unread mail is among the messages shown, but the server does not show which.",
            "Add `--mark-read`, after which this host knows.",
        ),
        "not_marked": Row(
            "degraded",
            "The messages are shown, but not all were marked read.",
            "Use the messages, and call again.",
        ),
        "no_recipients": Row(
            "refused", "`--to-all` found no other agent.", "Send once one has registered."
        ),
        "too_many_recipients": Row(
            "refused",
            "`--to-all` found more than 100 recipients.",
            "Name the recipients, or retire the agents that are gone.",
        ),
        "unknown_recipient": Row(
            "refused", "A recipient is not registered.", "Use one of the names in the summary."
        ),
        "unknown_message": Row(
            "refused", "The project has no message with this id.", "Check the id."
        ),
        "unknown_thread": Row("refused", "Nothing is on this thread.", "Check the thread's id."),
        "wrong_thread": Row(
            "refused", "The message is on another thread.", "Name the thread in the summary."
        ),
        "not_a_recipient": Row(
            "refused", "The agent did not receive this message.", "Name one of its recipients."
        ),
        "no_ack_required": Row(
            "refused",
            "No such message asks for an acknowledgement.",
            "Send one with `--ack-required`.",
        ),
        "not_delivered": Row(
            "refused",
            "The server took the message but delivered it to nobody.",
            "See in `ama contact list` whether the recipient must accept first.",
        ),
        "image_would_be_read": Row(
            "refused",
            "The server or `am` could read a Markdown image of the body from its own disk.",
            "Take the image out.",
        ),
        "partly_delivered": Row(
            "degraded",
            "The message was stored in only some of its projects.",
            "Write to the other recipients separately.",
        ),
        "message_altered": Row(
            "degraded",
            "The stored message differs from what was given.",
            "Read it, and send a correction if it needs one.",
        ),
        "message_gone": Row(
            "degraded",
            "The message was sent but is gone, as after a restore.",
            "To send it again, use a new key.",
        ),
        "inbox_incomplete": Row(
            "degraded",
            "The server does not show enough of an inbox to answer.",
            "Read the summary for what is hidden.",
        ),
        "thread_incomplete": Row(
            "degraded",
            "The server shows only part of the thread.",
            "Use a new thread, or give `gate` its pairs with `--expect`.",
        ),
        "recipients_unknown": Row(
            "degraded",
            "The server does not show who received the message.",
            "Give `gate` its pairs with `--expect`.",
        ),
        "proof_incomplete": Row(
            "degraded",
            "The server does not show enough to prove an acknowledgement.",
            "Have the recipient acknowledge its newer mail, or ask again in a new message.",
        ),
        "would_mark_read": Row(
            "degraded",
            "Fetching the mail might mark it read, so it was not fetched.",
            "Use a server that can show an inbox without marking it.",
        ),
    },
    "Contacts": {
        "already_approved": Row("ok", "The other agent had approved the contact."),
        "already_pending": Row("ok", "The other agent had been asked.", "Wait for its answer."),
        "denied_on_this_host": Row(
            "ok", "The agent never asked, so only this host keeps the denial."
        ),
        "denial_lifted": Row("ok", "The agent is no longer denied, and may ask for contact."),
        "contact_required": Row(
            "refused",
            "The recipient takes mail only from approved contacts.",
            "Run `ama contact request`, unless the summary says to send again.",
        ),
        "contact_pending": Row(
            "refused",
            "The recipient has not answered the contact request.",
            "Send again once it has accepted.",
        ),
        "contact_expired": Row(
            "refused", "The recipient's approval has expired.", "Run `ama contact request`."
        ),
        "contact_denied": Row(
            "refused",
            "The recipient has denied contact.",
            "Only the recipient can change that, with `ama contact respond --accept`.",
        ),
        "contact_blocked": Row(
            "refused",
            "The recipient's policy blocks the mail.",
            "Only the recipient can change that, with `ama contact policy`.",
        ),
        "no_request": Row(
            "refused",
            "That agent has not asked for contact.",
            "See the requests in `ama contact list`.",
        ),
        "namesake": Row(
            "refused",
            "The other project has its own agent with the sender's name.",
            "Register a new name of your own.",
        ),
        "no_stand_in": Row(
            "refused",
            "Each message would leave a new agent in the other project, and come from it.",
            "Change the server's setting that the summary names.",
        ),
        "policy_replaced": Row(
            "degraded",
            "The server stored another policy than the one given.",
            "Read the summary for the one in force.",
        ),
    },
    "Products and build slots": {
        "already_exists": Row("ok", "The product was there."),
        "already_linked": Row("ok", "The project was part of the product."),
        "unknown_product": Row(
            "refused",
            "The server has no such product; letter case counts.",
            "Make it with `ama product ensure`.",
        ),
        "slot_taken": Row("conflict", "Another agent holds the slot.", "Wait until it is free."),
        "slot_not_held": Row(
            "not_held", "This host has no record that the caller holds the slot.", "Acquire it."
        ),
        "slot_unproven": Row(
            "degraded",
            "The server does not show that the slot was taken or released as asked.",
            "Acquire with `--exclusive`, and release from the same host.",
        ),
        "slot_contested": Row(
            "degraded",
            "The slot was renewed, but another agent has taken it since.",
            "Ask that agent before you build.",
        ),
        "branch_changed": Row(
            "degraded",
            "The slot was taken on another branch than the project is on now.",
            "Release it from that branch, or let it expire.",
        ),
    },
    "Edit hooks and the git guard": {
        "outside": Row("ok", "The event edits no file of this project."),
        "bypassed": Row("skipped", "The guard was told to let this pass."),
        "no_identity": Row(
            "refused",
            "It is not known which agent is calling, or writes in this folder.",
            "Run `ama-admin setup`, set `AGENT_NAME`, or register with `--worktree`.",
        ),
        "not_fetched": Row(
            "refused",
            "The remote has a commit that this clone lacks, so the push cannot be judged.",
            "Fetch, and push again.",
        ),
        "not_a_repository": Row(
            "refused", "The project is not a git repository.", "Name a repository."
        ),
        "not_installed": Row("ok", "There was no guard to remove."),
        "hook_edited": Row(
            "refused",
            "Your own lines in a hook would no longer run.",
            "Move them to where the summary says.",
        ),
        "guard_broken": Row(
            "degraded",
            "The guard is installed, but may not work.",
            "Follow the remedy in `checks`.",
        ),
        "guard_not_run": Row(
            "degraded",
            "The guard was installed, but git would not run it as it should.",
            "Follow the remedy in `checks`.",
        ),
        "guard_still_run": Row(
            "degraded",
            "Git still runs the guard after its removal.",
            "Remove what the summary names.",
        ),
    },
    "The journal": {
        "more_entries": Row(
            "ok", "More entries match than are shown.", "Raise `--limit`, or narrow the call."
        ),
        "no_journal": Row(
            "refused",
            "The state folder has no journal.",
            "Set `AMA_HOME` to the folder that the agents use.",
        ),
        "journal_failed": Row(
            "degraded",
            "The journal could not be read or written.",
            "See in the summary whether the call was done, and mend the state folder.",
        ),
        "journal_damaged": Row(
            "degraded",
            "Entries are missing, changed or unreadable.",
            "Run `ama audit verify`, and keep a copy of the journal.",
        ),
        "journal_replaced": Row(
            "degraded",
            "The journal is not the one that the export had been reading.",
            "Run `ama audit verify`, then export again without `--after`.",
        ),
        "entries_moved": Row(
            "degraded",
            "A prune moved entries that the export needs, and their file is gone or changed.",
            "Put the file back, or give the `--after` that the summary names.",
        ),
        "output_exists": Row(
            "refused",
            "The file is there, and only an earlier report is ever replaced.",
            "Name another file.",
        ),
        "output_failed": Row(
            "degraded",
            "The export, report or pruned file was not written whole.",
            "Mend what the summary names, and call again.",
        ),
    },
    "Hosted email": {
        "already_saved": Row("ok", "The draft had been saved, and was not saved again."),
        "more_pages": Row(
            "ok", "The service has more results.", "Ask for the page in `email.next_page`."
        ),
        "missing_extra": Row(
            "refused", "The `email` extra is not installed.", "Install it as the summary says."
        ),
        "no_api_key": Row(
            "refused", "The variable holds no usable API key.", "Put your key there."
        ),
        "bad_email_url": Row(
            "refused",
            "The service's address is not a plain https one, or an http one on loopback.",
            "Correct the variable that the summary names.",
        ),
        "not_found": Row(
            "refused", "The service has no such inbox, message or thread.", "Check the id."
        ),
        "rejected": Row(
            "refused", "The service rejected the request.", "Read its words in `email.error`."
        ),
        "key_in_use": Row(
            "degraded",
            "A request with this key is still in progress, or had other content.",
            "Make the same call again later, which only looks for it.",
        ),
        "redirected": Row(
            "unavailable degraded",
            "The service redirected the request, and redirects are not followed.",
            "Use its final address.",
        ),
    },
    "Set-up": {
        "already_set_up": Row("ok", "The repository was set up so, and nothing was changed."),
        "awaits_approval": Row(
            "ok degraded",
            "A client's hooks are installed, but stay off until a person approves them.",
            "Follow the remedy in `checks`.",
        ),
        "protection_off": Row(
            "degraded",
            "A client is set up, but its hooks are not known to run.",
            "Follow the remedy in `checks`.",
        ),
        "settings_left": Row(
            "degraded",
            "A settings file could not be changed, and was left as it is.",
            "Mend what `checks` names, and call again.",
        ),
        "no_server": Row(
            "unavailable",
            "Set-up found no running Agent Mail server.",
            "Start one, as with `ama sandbox --keep DIR`, or give `--url` and `--storage-root`.",
        ),
        "several_servers": Row(
            "refused", "Set-up found more than one server.", "Choose one with `--url`."
        ),
        "no_client": Row("refused", "Set-up found no coding client.", "Name one with `--client`."),
        "not_set_up": Row("ok", "There was no set-up to undo."),
        "still_set_up": Row(
            "refused",
            "The hooks would deny every edit in an unbound repository.",
            "Run `ama-admin setup --undo` first.",
        ),
    },
    "Administration": {
        "preview": Row("ok", "This was a preview, and nothing was changed."),
        "finished": Row("ok", "The unfinished work is now finished."),
        "undone": Row("ok", "The unfinished work is undone, and the earlier mailbox is back."),
        "same_mailbox": Row("ok", "The project is rebound, to the same mailbox."),
        "new_mailbox": Row(
            "ok",
            "The project is rebound to another mailbox, so earlier ids and keys no longer count.",
        ),
        "no_grant": Row("refused", "The operation needs a grant.", "Ask the operator for one."),
        "unknown_grant": Row(
            "refused", "No such grant was made in this state folder.", "Ask the operator for one."
        ),
        "grant_expired": Row("refused", "The grant's ten minutes are over.", "Ask for a new one."),
        "grant_used": Row("refused", "The grant has been used.", "Ask for a new one."),
        "grant_mismatch": Row(
            "refused",
            "The grant is for another operation, target or options.",
            "Ask for a grant for exactly this call.",
        ),
        "not_authorized": Row(
            "refused",
            "A grant needs a person at a terminal, or the root's operator key.",
            "Ask the operator.",
        ),
        "not_confirmed": Row(
            "refused",
            "The question at the terminal was not answered with yes in time.",
            "Call again, and answer it.",
        ),
        "needs_terminal": Row(
            "refused", "Only a person at a terminal can set this root's key.", "Ask the operator."
        ),
        "wrong_key": Row("refused", "The operator key is not this root's.", "Give the right key."),
        "root_not_writable": Row(
            "refused",
            "This user cannot replace the key in the storage root.",
            "Call as the root's owner.",
        ),
        "binding_changed": Row(
            "refused",
            "The binding changed during the call.",
            "Look at the new binding, and call again.",
        ),
        "guard_installed": Row(
            "refused",
            "The guard would stop every commit of an unbound project.",
            "Run `ama-admin guard-uninstall` first.",
        ),
        "no_mailbox": Row(
            "refused",
            "This host has no database at the mailbox's place.",
            "Call on the host that has it.",
        ),
        "not_a_mailbox": Row(
            "refused",
            "The file is not an Agent Mail database, so it is left.",
            "Check the binding's database.",
        ),
        "linked_mailbox": Row(
            "refused",
            "Part of the mailbox lies elsewhere, behind a link.",
            "Replace each link with what it leads to, or with a mount.",
        ),
        "unsafe_root": Row(
            "refused",
            "The storage root is or contains a folder that must not be touched.",
            "Give the mailbox a folder of its own.",
        ),
        "backup_exists": Row(
            "refused", "The backup's folder is taken.", "Name a new or empty folder."
        ),
        "backup_in_root": Row(
            "refused", "The backup lies inside the storage root.", "Keep it outside."
        ),
        "bad_backup": Row(
            "refused", "The backup cannot be read, or is not as it was made.", "Use another backup."
        ),
        "in_the_way": Row(
            "refused",
            "Something in the root cannot be told to be the mailbox's.",
            "Move it away first.",
        ),
        "no_doctor": Row(
            "refused",
            "No command with `doctor repair` is known for this server.",
            "Name one with `--server-cli`.",
        ),
        "nothing_unfinished": Row("refused", "No restore, reset or repair is unfinished."),
        "mailbox_unfinished": Row(
            "degraded",
            "A restore, reset or repair has not finished.",
            "An operator can run `ama-admin recover`.",
        ),
        "backup_failed": Row(
            "degraded",
            "No backup was made; the mailbox is unchanged.",
            "Mend what the summary names, and call again.",
        ),
        "restore_failed": Row(
            "degraded",
            "The restore failed; the root is as it was.",
            "Mend what the summary names, and call again.",
        ),
        "reset_failed": Row(
            "degraded",
            "The reset failed, or something made the mailbox again.",
            "Mend what the summary names, and call again.",
        ),
        "repair_failed": Row(
            "degraded", "The server's repair failed.", "Read the summary, or restore a backup."
        ),
        "not_cleaned_up": Row(
            "degraded",
            "The work is done, but tidying up failed.",
            "Mend what the summary names, and run `ama-admin recover`.",
        ),
        "not_rolled_back": Row(
            "degraded",
            "The work did not finish, and putting the mailbox back failed.",
            "Mend what the summary names, and run `ama-admin recover`.",
        ),
    },
    "Conformance and the sandbox": {
        "guarantee_failed": Row(
            "degraded", "The server failed a conformance check.", "See which in `checks`."
        ),
        "incomplete": Row(
            "degraded",
            "The conformance run ended early.",
            "Mend what the summary names, and run it again.",
        ),
        "sandbox_failed": Row(
            "unavailable",
            "The sandbox's server could not be installed or started.",
            "Mend what the summary names.",
        ),
        "server_ended": Row(
            "degraded", "The sandbox's server ended by itself.", "Start the sandbox again."
        ),
        "demo_failed": Row(
            "degraded",
            "A step of the demo did not end as expected.",
            "Read the summary for the step.",
        ),
    },
}
CODES = {code: row for rows in CODES_BY_SUBJECT.values() for code, row in rows.items()}
