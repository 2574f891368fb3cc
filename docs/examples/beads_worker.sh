#!/usr/bin/env bash
# Take ready issues from Beads and run a command for each, coordinating through Agent Mail.
# Beads decides who has an issue, and Agent Mail who has its files. See docs/orchestrators.md.
#
# No `set -e`: every status that matters is read where it arises.
set -uo pipefail

readonly CONFLICT=10 UNAVAILABLE=14 DEGRADED=15 MARKER=.beads/issues/
readonly PATHS='.labels[]? | select(startswith("path:")) | ltrimstr("path:")'
readonly USAGE="usage: ${0##*/} --project ABS --agent NAME --notify NAME [--notify NAME]... \
--rounds N --ttl D [--pause S] [--beads-alone-if-down] -- COMMAND..."

usage() { printf '%s\nerror: %s\n' "$USAGE" "$1" >&2; exit 2; }

project='' agent='' limit='' ttl='' pause=5 alone=false notify=()
while (($#)); do
    case $1 in
        -h | --help) echo "$USAGE"; exit ;;
        --) shift; break ;;
        --beads-alone-if-down) alone=true; shift; continue ;;
        --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}"; continue ;;
        --project) project=${2-} ;;
        --agent) agent=${2-} ;;
        --notify) notify+=("--to=${2-}") ;;
        --rounds) limit=${2-} ;;
        --ttl) ttl=${2-} ;;
        --pause) pause=${2-} ;;
        *) usage "$1 is not an option" ;;
    esac
    shift 2 || usage "$1 needs a value"
done
command=("$@")
[[ $agent && $ttl && ${#notify[@]} -gt 0 && $# -gt 0 ]] ||
    usage "--agent, --notify, --ttl and a command are required"
[[ $limit =~ ^[1-9][0-9]*$ && $pause =~ ^[0-9]*\.?[0-9]+$ ]] ||
    usage "--rounds must be at least 1, and --pause a number of seconds"
[[ $project == /* && -d $project ]] || usage "--project must be the absolute path of a folder"
cd "$project" || exit 2
for program in ama bd jq "$1"; do
    command -v -- "$program" >/dev/null || usage "$program is not found"
done
export AMA_PROJECT=$project AGENT_NAME=$agent

rounds=0 done=0 failed=0 follow_ups=0 conflicts=0 lost_claims=0 without_mail=0
joined=false may_hold=false ended=interrupted receipt='' answer=''
follow_up_file=$(mktemp) || exit 1

say() { printf '%s: %s\n' "$agent" "$*" >&2; }
summary() { jq -r .summary <<<"$receipt"; }
is_down() { (($1 == UNAVAILABLE || $1 == DEGRADED)); }

# Leaves the receipt in $receipt, and returns the outcome's exit status.
mail() { receipt=$(ama "$1" --json "${@:2}" </dev/null); }

# Leaves the JSON in $answer, or ends the worker.
beads() {
    answer=$(bd "$@" --json --actor "$agent" </dev/null) && return
    say "Beads failed; stopping. $answer"
    ended=beads
    exit 1
}

# As `beads`, where $answer becomes a list of issues.
issues() {
    local listed
    beads "$@"
    # The envelope is that of BD_JSON_ENVELOPE=1, which is announced as the default of bd 2.0.
    listed=$(jq -c '
        if type == "object" and has("schema_version") and has("data") then .data else . end
        | if type == "array" then . else [values] end
        | select(all(type == "object" and has("id")))' <<<"$answer")
    [[ $listed ]] && { answer=$listed; return; }
    say "Beads gave an unknown answer; stopping. $answer"
    ended=beads
    exit 1
}

stop() { # STATUS
    local cause
    cause="said $(jq -r .outcome <<<"$receipt")"
    is_down "$1" && cause="is down"
    say "Agent Mail $cause; stopping. $(summary)"
    ended=agent_mail
    exit "$1"
}

# Only when told to do we go on without Agent Mail.
going_alone() { # STATUS
    $alone && is_down "$1" && say "Agent Mail is down; going on with Beads alone. $(summary)"
}

or_stop() { going_alone "$1" || stop "$1"; } # STATUS

join() {
    $joined && return
    # The release is of what an earlier run under this name could not.
    mail register --program beads-worker --model none && release && joined=true
}

# Releases this worker's rows for issues, also those whose reply was lost.
release() {
    local ids
    mail reservations || return
    read -ra ids < <(jq -r --arg agent "$agent" --arg marker "$MARKER" '
        [.reservations[]? | select((.agent | ascii_downcase) == ($agent | ascii_downcase))]
        | map(select(.path == $marker + .reason).reason) as $issues
        | map(select(.reason | IN($issues[])).id | tostring) | join(" ")' <<<"$receipt")
    ((${#ids[@]} == 0)) || mail release --id "${ids[@]}" || return
    may_hold=false
}

claim() {
    # The list may be stale, and claiming a closed issue would reopen it.
    issues show "$id"
    [[ $(jq -r '.[0].status' <<<"$answer") == open ]] || return
    bd update "$id" --claim --actor "$agent" </dev/null >/dev/null 2>&1 && return
    # A lost claim and a fault look alike, so ask who has it.
    issues show "$id"
    [[ $(jq -r '.[0].assignee // ""' <<<"$answer") == "$agent" ]]
}

announce() { # NEWS
    mail send --thread "$id" "${notify[@]}" --subject "[$id] $1" \
        --body="$(jq -r ".title, \"- \" + ($PATHS)" <<<"$issue")"
}

begin() {
    local path paths=("$MARKER$id") status
    join || return
    while IFS= read -r path; do paths+=("$path"); done < <(jq -r "$PATHS" <<<"$issue")
    mail reserve --ttl="$ttl" --exclusive --reason "$id" -- "${paths[@]}"
    status=$?
    # A call that was beaten in a race, or not answered, may have left rows too.
    jq -e '.reservations + .left | length > 0' <<<"$receipt" >/dev/null && may_hold=true
    ((status == DEGRADED)) && may_hold=true
    ((status == 0)) || return "$status"
    announce Starting
}

finish() { # NEWS
    local status
    release || return
    announce "$1"
    status=$?
    ((status == CONFLICT)) || return "$status"
    say "$id: the result was not announced. $(summary)"
}

# Given back, the issue would fail again in every worker.
block() { # WHY
    beads update "$id" --status blocked --append-notes="$1"
    ((++failed))
    say "$id blocked. $1"
}

work() { # RESERVED
    local status title
    : >"$follow_up_file"
    ISSUE_ID=$id ISSUE_TITLE=$(jq -r .title <<<"$issue") ISSUE_PATHS=$(jq -r "$PATHS" <<<"$issue") \
        ISSUE_RESERVED=$1 FOLLOW_UP_FILE=$follow_up_file env -- "${command[@]}" </dev/null >&2
    status=$?
    while IFS= read -r title; do
        beads create --title="$title" --deps "discovered-from:$id"
        ((++follow_ups))
    done < <(jq -Rr 'ltrimstr("\ufeff") | gsub("^\\s+|\\s+$"; "") | select(. != "")' "$follow_up_file")
    if ((status)); then
        block "The command exited with status $status."
        return 1
    fi
    beads close "$id" --reason "Done by $agent"
    ((++done))
    say "$id done."
}

# Fails if the issue is not to be had now, so that other work is taken.
attempt() { # ISSUE
    local issue=$1 id status news=Done
    id=$(jq -r .id <<<"$issue")
    claim || { ((++lost_claims)); return 1; }
    begin
    status=$?
    if ((status == 0)); then
        work 1 || news=Failed
        finish "$news" || or_stop $?
    elif going_alone "$status"; then
        ((++without_mail))
        work 0
    elif jq -e 'any(.errors[]?; .field | startswith("paths"))' <<<"$receipt" >/dev/null; then
        block "$(summary)"
    else
        beads update "$id" --status open --assignee ""
        ((status == CONFLICT)) || stop "$status"
        ((++conflicts))
        say "$id given back. $(summary)"
        if $may_hold; then release || or_stop $?; fi
        return 1
    fi
    return 0
}

leave() {
    rm -f "$follow_up_file"
    if $may_hold && ! release; then
        say "Reservations may be left; they end with their TTL or the next run."
    fi
    local name fields=(--arg agent "$agent" --arg ended "$ended")
    for name in may_hold rounds "done" failed follow_ups conflicts lost_claims without_mail; do
        fields+=(--argjson "$name" "${!name}")
    done
    jq -cn "${fields[@]}" '$ARGS.named'
}

trap leave EXIT
trap 'exit 130' INT TERM

# A bounded number of rounds, with at most one issue in each.
run() {
    local candidate
    join || or_stop $?
    while ((rounds < limit)); do
        ((++rounds))
        issues ready --unassigned --limit 0
        [[ $(jq length <<<"$answer") == 0 ]] && { ended=no_ready_work; return; }
        while IFS= read -r candidate; do
            attempt "$candidate" && continue 2
        done <<<"$(jq -c '.[]' <<<"$answer")"
        sleep "$pause"
    done
    ended=round_limit
}

run
exit $((failed > 0))
