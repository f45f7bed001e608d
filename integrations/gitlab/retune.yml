# Gates an engine upgrade on tuned configs, keeps one comment up to date, and proposes the new configs.
# Include this file, extend .tuner-retune, and set its variables. The runner needs bash, git and tuner.
.tuner-retune:
  variables:
    RETUNE_RESULTS: ""   # result.json files, or folders that hold them, one on each line
    RETUNE_INSTALL: ""   # the new engine as a requirement, such as vllm==0.36.0
    RETUNE_IMAGE: ""     # or its image, or a line of DEVICE=IMAGE for each kind of device
    RETUNE_URL: ""       # or a service, with TUNER_TOKEN,
    RETUNE_ENGINE: ""    # and the name of its new engine
    RETUNE_INTO: ""      # a line of RESULT=FILE for each deployment file
    RETUNE_WATCHED: .gitlab-ci.yml  # the file that pins the engine
    RETUNE_CHECK: "false"
    RETUNE_ACCEPT: "false"
    RETUNE_OPTIONS: ""   # more options, such as --time=5h, one on each line
    RETUNE_NAME: retune  # tells this job's comment and branch from another's
    RUNNER_SCRIPT_TIMEOUT: 470m  # which leaves time for after_script
  rules:
    - if: $CI_MERGE_REQUEST_SOURCE_BRANCH_NAME =~ /^tuner\//  # its own proposal
      when: never
    # A result.json names code to run, so a fork's merge request must not reach the runner.
    - if: $CI_MERGE_REQUEST_IID && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_PROJECT_ID
      changes: [$RETUNE_WATCHED]
    - if: $CI_PIPELINE_SOURCE == "web" || $CI_PIPELINE_SOURCE == "schedule"
  interruptible: true
  timeout: 8h
  script:
    - |
      add() { while read -r line; do line=${line%$'\r'}; [ -z "$line" ] || words+=("$1$line"); done <<< "$2"; }
      rm -rf .retuned
      words=(retune)
      [ -z "$RETUNE_URL" ] || words=(submit --wait "--url=$RETUNE_URL")
      add --install= "$RETUNE_INSTALL"
      add --image= "$RETUNE_IMAGE"
      add --engine= "$RETUNE_ENGINE"
      add "" "$RETUNE_OPTIONS"
      [ "$RETUNE_CHECK" != true ] || words+=(--check)
      [ "$RETUNE_ACCEPT" != true ] || words+=(--accept)
      words+=(--out=.retuned --save=.retuned/fleet.json --junit=.retuned/junit.xml --)
      add "" "$RETUNE_RESULTS"
      status=0
      env -u GITLAB_TOKEN tuner "${words[@]}" || status=$?

      words=(publish .retuned/fleet.json "--name=$RETUNE_NAME")
      add --into= "$RETUNE_INTO"
      published=0
      mkdir -p .retuned && touch .retuned/published
      tuner "${words[@]}" || published=$?
      exit $((status ? status : published))
  after_script:
    # An earlier pass must not outlast a cancelled run.
    - '[ -e .retuned/published ] || tuner publish .retuned/unfinished.json "--name=$RETUNE_NAME"'
  artifacts:
    when: always
    paths: [.retuned/]
    reports:
      junit: .retuned/junit.xml
