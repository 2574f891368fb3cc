#!/usr/bin/env bash
# job.sh DIR: a worker's command, which records in DIR what it was given and whom it met.
set -euo pipefail
record=$1
jq -cn 'env | {ISSUE_ID, ISSUE_TITLE, ISSUE_PATHS, ISSUE_RESERVED, AGENT_NAME}' >>"$record/runs"
echo "Output that must not mix with the statistics."

# The second half waits for the test to stop the server.
while [[ -e $record/hold ]] && (($(wc -l <"$record/runs") > 10)); do sleep 0.05; done

if [[ $ISSUE_RESERVED == 1 && $ISSUE_PATHS == src/shared* ]]; then
    mkdir "$record/inside" || touch "$record/collided"
    sleep 0.3
    rmdir "$record/inside"
fi
case $ISSUE_TITLE in
    Finds*) printf '\xef\xbb\xbf--après "%s" $(x) \r\n\r\n' "$ISSUE_ID" >"$FOLLOW_UP_FILE" ;;
    Fails*) exit 3 ;;
esac
