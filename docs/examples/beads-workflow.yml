# A GitHub Actions workflow that works through ready Beads issues each night. See docs/orchestrators.md.
#
# It expects a runner with bd, jq and ama, from which the team's Beads database and Agent Mail
# server can be reached, and two scripts in the repository: a copy of beads_worker.sh, and
# work-on-issue.sh, which does one issue's work and pushes it.
name: Beads workers

on:
  schedule:
    - cron: "0 2 * * *"
  workflow_dispatch:

permissions:
  contents: write

# One name is one writer, so two runs must not overlap.
concurrency: beads-workers

jobs:
  work:
    runs-on: self-hosted
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        agent: [BlueLake, GreenCastle, RedStone]
    env:
      AGENT_NAME: ${{ matrix.agent }}
      AMA_PROJECT: ${{ github.workspace }}
      MAIL_URL: ${{ vars.AGENT_MAIL_URL }}
      MAIL_ROOT: ${{ vars.AGENT_MAIL_ROOT }}
      MAIL_TOKEN: ${{ secrets.AGENT_MAIL_TOKEN }}
      # Checkouts have different paths, so all of them name the team's one ledger.
      PROJECT_KEY: ${{ vars.AGENT_MAIL_PROJECT_KEY }}
      NOTIFY: ${{ vars.AGENT_MAIL_NOTIFY }}
    steps:
      - uses: actions/checkout@v4
      - name: Bind
        run: >
          ama bind --url "$MAIL_URL" --storage-root "$MAIL_ROOT" --token-env MAIL_TOKEN
          --project-key "$PROJECT_KEY"
      - name: Work
        run: >
          scripts/beads_worker.sh --project "$AMA_PROJECT" --agent "$AGENT_NAME"
          --notify "$NOTIFY" --rounds 5 --ttl 20m -- scripts/work-on-issue.sh
