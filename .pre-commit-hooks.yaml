# These run the `ama` on PATH, so that the guard and the agents use one release and one state folder.
- id: ama-guard
  name: Agent Mail reservations
  description: Stop a commit that changes a file which another agent holds exclusively.
  entry: ama guard commit --hook
  language: system
  stages: [pre-commit]
  always_run: true
  pass_filenames: false
  verbose: true
  minimum_pre_commit_version: 3.2.0
- id: ama-guard-push
  name: Agent Mail reservations
  description: Stop a push that changes a file which another agent holds exclusively.
  entry: ama guard push --hook
  language: system
  stages: [pre-push]
  always_run: true
  pass_filenames: false
  verbose: true
  minimum_pre_commit_version: 3.2.0
