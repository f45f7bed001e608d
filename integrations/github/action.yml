name: Retune with tuner
description: Gates an engine upgrade on tuned configs, keeps one comment up to date, and proposes the new configs.

inputs:
  results:
    description: result.json files, or folders that hold them, one on each line
    required: true
  install:
    description: The new engine as a requirement, such as vllm==0.36.0
  image:
    description: The new engine's image, or a line of DEVICE=IMAGE for each kind of device
  url:
    description: A service that does the work, in place of this runner. It needs TUNER_TOKEN in the step's env.
  engine:
    description: With url, the name of the service's new engine
  into:
    description: A line of RESULT=FILE for each deployment file that takes an accepted config
  check:
    description: If true, it only judges, and proposes nothing
    default: "false"
  accept:
    description: If true, the new figures become the reference, also after a regression
    default: "false"
  options:
    description: More options, such as --time=5h, one on each line
  name:
    description: Tells this job's comment and branch from another's
    default: retune
  token:
    description: It comments, pushes and opens pull requests. No engine sees it.
    default: ${{ github.token }}

outputs:
  exit-status:
    description: 0 if all passed, 4 after a regression, and else as tuner retune exits
    value: ${{ steps.retune.outputs.exit-status }}
  folder:
    description: Holds junit.xml, the reports and the engines' logs
    value: ${{ steps.retune.outputs.folder }}

runs:
  using: composite
  steps:
    - name: Install tuner, unless the runner has it
      shell: bash
      run: |
        if ! command -v tuner > /dev/null; then
          python3 -m venv "$RUNNER_TEMP/tuner"
          "$RUNNER_TEMP/tuner/bin/pip" install --quiet "$GITHUB_ACTION_PATH/../.."
          mkdir -p "$RUNNER_TEMP/tuner-bin"
          ln -sf "$RUNNER_TEMP/tuner/bin/tuner" "$RUNNER_TEMP/tuner-bin/"
          echo "$RUNNER_TEMP/tuner-bin" >> "$GITHUB_PATH"
        fi

    - name: Check the committed configs, and search again
      id: retune
      shell: bash
      env:
        RESULTS: ${{ inputs.results }}
        INSTALL: ${{ inputs.install }}
        IMAGE: ${{ inputs.image }}
        URL: ${{ inputs.url }}
        ENGINE: ${{ inputs.engine }}
        CHECK: ${{ inputs.check }}
        ACCEPT: ${{ inputs.accept }}
        OPTIONS: ${{ inputs.options }}
      run: |
        folder=$(mktemp -d "$RUNNER_TEMP/retuned.XXXXXX")
        echo "folder=$folder" >> "$GITHUB_OUTPUT"
        add() { while read -r line; do line=${line%$'\r'}; [ -z "$line" ] || words+=("$1$line"); done <<< "$2"; }
        words=(retune)
        [ -z "$URL" ] || words=(submit --wait "--url=$URL")
        add --install= "$INSTALL"
        add --image= "$IMAGE"
        add --engine= "$ENGINE"
        add "" "$OPTIONS"
        [ "$CHECK" != true ] || words+=(--check)
        [ "$ACCEPT" != true ] || words+=(--accept)
        words+=("--out=$folder" "--save=$folder/fleet.json" "--junit=$folder/junit.xml" --)
        add "" "$RESULTS"

        # A model's name or a line of a log must not be taken for a workflow command.
        pause=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "::stop-commands::$pause"
        status=0
        tuner "${words[@]}" 2>&1 &
        # A cancelled job signals only this shell, and the tuner must stop its engines.
        trap 'kill -TERM $!; wait $! || true' INT TERM
        wait $! || status=$?
        printf '\n::%s::\n' "$pause"
        echo "exit-status=$status" >> "$GITHUB_OUTPUT"

    - name: Comment, and propose the accepted configs
      if: always() && steps.retune.outputs.folder  # an earlier pass must not outlast a cancelled run
      shell: bash
      env:
        FOLDER: ${{ steps.retune.outputs.folder }}
        STATUS: ${{ steps.retune.outputs.exit-status }}
        INTO: ${{ inputs.into }}
        NAME: ${{ inputs.name }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        words=(publish "$FOLDER/fleet.json" "--name=$NAME")
        while read -r line; do [ -z "${line%$'\r'}" ] || words+=("--into=$line"); done <<< "$INTO"
        pause=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "::stop-commands::$pause"
        published=0
        tuner "${words[@]}" 2>&1 || published=$?
        printf '\n::%s::\n' "$pause"
        exit $((STATUS ? STATUS : published))
