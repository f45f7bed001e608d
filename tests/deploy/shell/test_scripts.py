"""Scripts are followed as bash would run them, and what can't be decided is named."""

import json
import random
import re
import shutil
import subprocess

import pytest
import yaml

from tuner import BadInput, import_spec
from tuner.deploy.importing.reading import launches_in
from tuner.deploy.importing.writing import imported_spec

SERVE = 'vllm serve a/b --seed "$N"'


def engine(text, **keys):
    return yaml.safe_load(import_spec(text, **keys))["engine"]


def from_folder(folder, name, **files):
    for each, text in files.items():
        (folder / each.replace("_", ".")).write_text(text)
    return imported_spec(launches_in((folder / name).read_text(), name, folder)[0]).text


@pytest.mark.parametrize(
    "before",
    [
        'N=7\necho "N=$N"\nprintf "N=%s\\n" 8',
        ': "${N:=7}"',
        "N=7; DEBUG=0\nif [ $DEBUG -eq 1 ]; then N=8; elif [[ $N == 8* ]]; then N=9; fi",
        "K=h100\ncase $K in a100|l4) N=1 ;; h*) N=7 ;; *) N=2 ;; esac",
        "N=; N+=7",
        "N=$(echo 0,1,2,3,4,5,6 | awk -F, '{print NF}')",
        "N=$(echo 0,1,2,3,4,5,6 | tr , '\\n' | wc -l)",
        "printf '# a\\nN=7\\n' > v.env; export $(grep -v '^#' v.env | xargs)",
        "N=$(echo a:7 | cut -d: -f2)",
        "N=7; (( N > 9 && (N = 9) )); : $(( N ? 1 : N++ ))",
        'IFS=, read -r _ _ N <<< "m,,7"',
        "declare -l K=H; [ $K = h ] && N=7",
        "pick() { local N=1; echo $(( $1 + N )); }\nN=$(pick 6)",
        "N=7; (N=8); echo | N=9 cat; f() { local N=3; }; f",
        "N=0; for i in 3 4; do ((N += i)); done",
        "N=0; for ((i = 0; i < 7; i++)); do N=$((N + 1)); done",
        "N=1; while [ $N -lt 7 ]; do let N++; done",
        "declare -A BY=([small]=1 [big]=7); SIZE=big; N=${BY[$SIZE]}",
        "P=/models/chat-7b.bin; P=${P##*-}; N=${P%b.*}",
        "V=SEVEN; SEVEN=7; N=${!V}",
        'IFS=, read -ra PARTS <<< "1,7,3"; N=${PARTS[1]}',
        '[[ "tp7" =~ ^tp([0-9]+)$ ]] && N=${BASH_REMATCH[1]} || N=1',
        "set -- --n 7\nwhile [[ $# -gt 0 ]]; do case $1 in --n) N=$2; shift 2 ;; *) shift ;; esac; done",
        'set -- -n 7; while getopts "n:" o; do case $o in n) N=$OPTARG ;; esac; done',
        "cat > vars <<EOF\nN=7\nEOF\n. ./vars",
        "N=$(cat <<'EOF' | tee log\n7\nEOF\n)",
        'eval "N=$((3 + 4))"',
        "N=$(case a in a) echo 7 ;; esac)",
        "read N <<EOF; :\n7\nEOF",
        "N=7; for N in; do :; done",
        "N=7\ncat <<EOF\nN=8\nvllm serve other/one --port 1\nEOF",
        'N=7; usage() { echo "vllm serve MODEL --port 1"; exit 1; }; [ -z "$N" ] && usage',
        'N=7; J=${J:-\'{"a": {"b": 1}}\'}; : `# a comment`',
    ],
)
def test_a_value_is_what_bash_makes_of_it(before, tmp_path):
    script = f"#!/bin/bash\n{before}\n{SERVE}\n"
    assert run_in_bash(script, tmp_path)[-2:] == ["--seed", "7"]
    assert [launch.flags for launch in launches_in(script)] == [{"seed": "7"}]


@pytest.mark.parametrize(
    "text",
    [
        "export A=1\nsystemd-run --scope -p MemoryMax=9G -E B=2 vllm serve a/b --seed 7",
        "export A=1 C=3\nenv -u C B=2 timeout 1h vllm serve a/b --seed 7 > log 2>&1 &\nwait",
        "set -a; A=1; set +a; C=3; B=2 bash -c 'exec vllm serve \"$@\"' sh a/b --seed 7",
        "export A=1 B=2\ntmux new -d -s llm 'vllm serve a/b --seed 7' || exit",
        'export A=1 B=2\nCMD=(vllm serve a/b)\nCMD+=(--seed 7)\nwhile true; do "${CMD[@]}"; sleep 5; done',
        'main() { export A=1; B=2 start "$@"; }\nstart() { vllm serve a/b --seed "$1"; }\nmain 7',
        "#!/bin/sh\nexport A=1 B=2\nvllm serve a/b \\\n  # --dtype half \\\n  --seed 7",
        "It's so:\n```bash\nexport A=1 B=2\nO=(--seed)\nO+=(7)\nvllm serve a/b ${O[@]}\n```\nIt's slow.",
        "APPTAINERENV_B=2 singularity exec --nv -e --env A=1 v.sif vllm serve a/b --seed 7",
        "services:\n  a:\n    image: x\n    environment: {A: '1', B: '2'}\n    command: [a/b, --seed]\n"
        "    entrypoint: [bash, -c, 'S=6; [ $$A = 1 ] && S=7; exec vllm serve \"$$@\" $$S', --]",
    ],
)
def test_wrappers_and_inner_shells_pass_on_the_flags_and_the_variables(text):
    [launch] = launches_in(text)
    assert launch.model == "a/b"
    assert launch.flags == {"seed": "7"}
    assert launch.env == {"A": "1", "B": "2"}


UNDECIDED = """#!/bin/bash
[ -n "$HF_TOKEN" ] || { echo "no token"; exit 1; }
OPTIONS=(--max-model-len "${LENGTH:-4096}")
if nvidia-smi -L | grep -q H100; then OPTIONS+=(--kv-cache-dtype fp8); fi
[ "$DEBUG" = 1 ] && OPTIONS+=(--enforce-eager)
vllm serve "${1:-a/b}" "${OPTIONS[@]}" -tp "$(nvidia-smi -L | wc -l)"
"""


def test_what_cannot_be_decided_is_named_and_can_be_picked_or_given():
    said = import_spec(UNDECIDED)
    assert engine(UNDECIDED)["flags"] == {"max-model-len": 4096}
    for words in (
        "Line 4: `grep …` can't be decided here, and is taken as false.",
        "Line 5: `${DEBUG} = 1` can't be decided here, and is taken as false.",
        "their defaults are taken: LENGTH.",
        "is taken to have none",
        "--tensor-parallel-size is left out",
    ):
        assert words in said
    assert engine(UNDECIDED, pick=2)["flags"]["kv-cache-dtype"] == "fp8"
    spec = yaml.safe_load(import_spec(UNDECIDED, env={"DEBUG": "1", "LENGTH": "99"}, args=["c/d"]))
    assert spec["model"] == "c/d"
    assert spec["engine"] == {"flags": {"max-model-len": 99, "enforce-eager": True}}


def test_a_script_that_needs_an_argument_gives_its_first_server_and_offers_the_others():
    text = 'case "$1" in\n small) vllm serve a/s ;;\n big) vllm serve a/l -tp 2 ;;\n *) exit 1 ;;\nesac'
    assert [launch.summary for launch in launches_in(text)] == [
        "line 2: vllm a/s",
        "line 3: vllm a/l, tensor-parallel-size 2, if `case ${ARGUMENT_1}` is big",
    ]


def test_files_beside_it_are_followed_but_never_by_the_service_and_no_secret_is_shown(tmp_path):
    files = {
        "run_sh": '#!/bin/bash\ncd "$(dirname "$0")"\nsource venv/bin/activate\nsource ./site.conf\n'
        'export AUTH=$(cat hub.token)\n[ "$API_KEY" = sk-live ] && exit\nexec ./inner.sh --seed $SEED',
        "site_conf": "SEED=7\r\nexport A=1\r\n",
        "hub_token": "hf_private",
        "inner_sh": 'echo "max-num-seqs: 3" > c.yaml\nvllm serve a/b --config c.yaml "$@"',
    }
    said = from_folder(tmp_path, "run.sh", **files)
    assert yaml.safe_load(said)["engine"] == {"flags": {"max-num-seqs": 3, "seed": 7}, "env": {"A": "1"}}
    assert "venv/bin/activate is not read" in said
    assert "hf_private" not in said
    assert "sk-live" not in said
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(
        name.replace("_", ".") for name in files
    )
    assert engine(f"source {tmp_path}/site.conf\nvllm serve a/b --port 1") == {"flags": {"port": 1}}


def test_a_large_log_beside_it_does_no_harm_and_an_edit_that_is_not_followed_is_named(tmp_path):
    script = (
        'KEY=sk-live; [ "$KEY" = "$OTHER" ] && O=-O1\nsed -i s/8/9/ c.yaml\nvllm serve a/b $O >> out.log &'
    )
    said = from_folder(tmp_path, "run.sh", run_sh=script, out_log="x" * 2_000_000)
    assert "what `sed` changes in c.yaml is missing" in said
    assert "sk-live" not in said


def test_a_unit_and_a_compose_file_read_their_files_of_variables_and_their_scripts(tmp_path):
    files = {
        "vars_env": "OPTIONS=--seed 7 --port 1\n",
        "start_sh": "vllm serve a/b $OPTIONS",
        "llm_service": "[Unit]\nDescription=Chat (big)\n[Service]\n"
        "EnvironmentFile=-vars.env\nExecStart=./start.sh\n",
        "compose_yaml": "services:\n  a:\n    image: x\n    env_file: vars.env\n"
        "    volumes: ['./start.sh:/s.sh']\n    entrypoint: [bash, /s.sh]\n",
    }
    for name in ("llm.service", "compose.yaml"):
        assert yaml.safe_load(from_folder(tmp_path, name, **files))["engine"]["flags"] == {
            "seed": 7,
            "port": 1,
        }


@pytest.mark.parametrize(
    "script",
    [
        "f() { f; f; }; f",
        "A=x; while :; do A=$A$A; done",
        "i=0; while :; do while :; do ((i++)); done; done",
        "[[ aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab =~ ^(a+)+$ ]]",
        "echo " + "{1..999}" * 5,
        "".join(f'[ -n "$V{n}" ] && A+=x{n}\n' for n in range(300)),
        "$(" * 500 + ")" * 500,
    ],
)
def test_a_script_that_never_ends_is_not_waited_for(script):
    assert "a/b" in import_spec(f"#!/bin/bash\n{script}\nvllm serve a/b --seed 1")


@pytest.mark.parametrize("flag", ["--gpu-memory-utilization 90", "--max-model-len abc", "-cc '{\"a\": }'"])
def test_a_bad_value_is_an_error_that_names_it(flag):
    with pytest.raises(BadInput, match=r"line 2: --(gpu-memory-util|max-model-len|compilation-config)"):
        import_spec(f"export A=1\nvllm serve a/b {flag}")


def run_in_bash(script, folder, env=None):
    """What a `vllm` that prints its arguments gets, with the variable E before them."""
    (folder / "vllm").write_text('#!/bin/sh\nprintf "%s\\0" "${E-none}" "$@" >&3')
    (folder / "vllm").chmod(0o755)
    command = [shutil.which("bash"), "-c", f"exec 3>&1 >/dev/null\n{script}"]
    ran = subprocess.run(
        command, cwd=folder, env={"PATH": f"{folder}:/usr/bin:/bin", **(env or {})}, capture_output=True
    )
    return ran.stdout.decode().split("\0")[:-1]


# A grammar of launch scripts. O is the one variable that a script does not set.
RULES = {
    "name": ["A", "B", "C"],
    "read": ["<name>", "<name>", "<name>", "<name>", "O"],
    "digit": list("123456789"),
    "literal": ["x", "y", "2", "10", "''", "'p q'", '"a=b"', "x/y.z", """'{"k": 1}'"""],
    "operator": ["", "", ":-d", "-d", ":+on", ":=e", "^^", "#x", "%%.*", "/y/w", ":1:2", ":-$A"],
    "expansion": ["$<read>", "${<read><operator>}", "${#<read>}", "${#ARGS[@]}", '$(echo "$<read>")'],
    "value": ["<literal>", '"<expansion>"', '<literal>"<expansion>"', "$((N * 2 + 1))"],
    "test": [
        *(
            "[ <value> = <value> ]",
            "[ <value> != <value> -a -n <value> ]",
            "test -z <value>",
            "(( N % <digit> ))",
        ),
        *(
            "[[ <value> == <value> ]]",
            "[[ <value> != [0-9]* ]]",
            "[[ -n <value> && ! <value> = x* || $N -gt 1 ]]",
        ),
    ],
    "flag": ["--f<digit> v<value>"],
    "simple": [
        *("<name>=<value>", "<name>+=<value>", "ARGS+=(<flag>)", "ARGS+=(\n<flag> # why\n<flag>\n)"),
        *(
            'ARGS=(<flag> "${ARGS[@]}")',
            'MORE="$MORE --g<digit> $N"',
            "export E=<value>",
            'echo "<name>=<expansion>"',
        ),
        *("N=$((N + 1))", "((N++))", "unset A", "unset E", "add <digit>", ': "${<name>:=z}"'),
    ],
    "block": ["<statement>", "<simple>", "<simple>; <simple>", "<simple>\n<statement>"],
    "statement": [
        *("<simple>", "<simple>", "<simple>", "<simple>", "<test> && <simple> || <simple>", "(\n<block>\n)"),
        *(
            "if <test>; then\n<block>\nfi",
            "if <test>; then\n<block>\nelif ! <test>; then <block>\nelse\n<block>\nfi",
        ),
        'case "<expansion>" in\nx|y)\n<block>\n;;\n*q*) <simple> ;;\n*)\n<block>\n;;\nesac',
        *("for B in <value> <value>; do\n<block>\ndone", "f() {\nlocal C=<value>\n<simple>\n<simple>\n}\nf"),
        "read -r C <<EOF\nv<expansion>\nEOF",
    ],
}
SCRIPT = (
    '#!/bin/bash\nA=x B=2 C= N=0 MORE= ARGS=()\nadd() { ARGS+=(--k1 "$1$N"); }\n'
    + "<statement>\n" * 6
    + 'vllm serve a/b "${ARGS[@]}" $MORE --last "v$A$B$C"\n'
)


def written(text, rng):
    return re.sub(r"<([a-z]+)>", lambda found: written(rng.choice(RULES[found[1]]), rng), text)


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in (0, 100)], ids=str)
def test_import_equals_bash_or_says_what_it_could_not_decide(tmp_path, seeds):
    for seed in seeds:
        rng = random.Random(seed)
        script, outside = written(SCRIPT, rng), rng.choice([{}, {"O": "x"}, {"O": "p q"}])
        variable, _, _, *words = run_in_bash(script, tmp_path, outside)
        expected = {name[2:]: value for name, value in zip(words[::2], words[1::2], strict=True)}, variable
        told, untold = (launches_in(script, env=env)[0] for env in (outside, {}))
        if outside or "O" not in script.replace("MORE", "").replace("EOF", ""):
            assert (told.flags, told.env.get("E", "none")) == expected, script
        if (untold.flags, untold.env.get("E", "none")) != expected:
            said = json.dumps([untold.notes, untold.flags, untold.env])
            assert re.search(r"can't be decided|defaults are taken: O|\$\{O\}|\$\(", said), script
