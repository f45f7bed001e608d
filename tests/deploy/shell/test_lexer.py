"""The lexer and the parser, held against bash itself."""

import random
import subprocess

import pytest

from tuner.deploy.importing.files import Files
from tuner.deploy.shell.bash.parser import parsed, with_continuations_mended
from tuner.deploy.shell.bash.shell import Shell
from tuner.deploy.shell.bash.trace import Trace
from tuner.deploy.shell.bash.variables import Variables
from tuner.deploy.shell.lexer import Lexer
from tuner.deploy.shell.words import words_from

VARIABLES = {"A": "x", "B": "p q", "M": "org/chat-7b"}
# Pasted text is read as bash reads these.
PARTS = [
    *("a", "-b", "1", "=", ",", "a#b", "''", "'p q'", "'\"'", "'$A'", "';|&'", "'\\'", "\\$A", "\\'", "\\;"),
    *('""', '"p q"', '"\'"', '"\\""', '"\\$A"', '"\\a"', '"$B"', '"${A}s"', '"a\\\nb"', '"a\nb"', '"#"'),
    *("${A}", "${U:-d}", '"${U:-"p q"}"', "${M##*/}", "${M/chat/base}", "${A:+on}", "$'a\\tb'", "$'\\''"),
]
ONLY_IN_SCRIPTS = [
    *("$B", "a\\ b", "\\a", "a\\\nb", "`echo a`", "`# why`", '"$(echo ")" \'"\')"', "$(echo a # )\n)"),
    *("$((1 << (2 + 1)))", "$( (echo a) )", "$((echo a) | cat)", '${U:-{"a":{"b":1}}}', "${M:1:1+2}"),
    *("$(case a in (b) ;; a) echo c ;; esac)", "$(cat <<E\n') $A\nE\n)"),
]


def lines_of(parts, seed):
    rng = random.Random(seed)

    def word():
        return "".join(rng.choices(parts, k=rng.randint(1, 3)))

    return [f"{word()} {word()} \\\n\t{word()}  # it's why" for _ in range(200)]


def words_in_bash(lines):
    script = "".join(f"printf '%s\\0' {line}\nprintf '\\1'\n" for line in lines)
    env = {**VARIABLES, "PATH": "/usr/bin:/bin"}
    ran = subprocess.run(["bash"], input=script, env=env, capture_output=True, text=True)
    assert not ran.stderr
    return [each.split("\0")[:-1] for each in ran.stdout.split("\1")[:-1]]


def words_in_script(line):
    calls = []
    variables = Variables({**VARIABLES, "U": None})
    Shell(Trace(Files()), variables, lambda _, call: calls.append(call)).run(f"program {line}")
    return calls[-1].words[1:]


def test_a_script_has_the_words_that_bash_gives_it():
    lines = lines_of(PARTS + ONLY_IN_SCRIPTS, seed=1)
    for line, expected in zip(lines, words_in_bash(lines), strict=True):
        assert words_in_script(line) == expected, line


def test_a_pasted_command_has_the_words_that_bash_gives_it():
    lines = lines_of(PARTS, seed=2)
    for line, expected in zip(lines, words_in_bash(lines), strict=True):
        assert [word.text for word in words_from(line, 0, VARIABLES)] == expected, line


def test_tokens_and_pasted_words_keep_their_places():
    text = "a  'b c'\\\n --d=\"$E\" 2>&1|f"
    tokens = Lexer(text).tokens()
    assert [text[each.start : each.end] for each in tokens] == [
        *("a", "'b c'", '--d="$E"', "2>&", "1", "|", "f")
    ]
    assert [text[each.start : each.end] for each in words_from(text, 0, {})] == ["a", "'b c'", '--d="$E"']


@pytest.mark.parametrize(
    "text",
    [
        *("cat <<A <<-B; b\nx\nA\n\ty\n\tB", "cat 2>&1 <<< x", "a |& b &", "! a | b", "time (a)", "> f"),
        *("[[ -n x && ! a = x* || 2 -gt 1 ]]", "[[ a =~ ^(a|b c)$ ]]", "[[ ((a) && (b)) ]]", "((a) | b)"),
        *(
            "function f { a; }",
            "f() (a)",
            "for a do b; done",
            "for ((;;)) { a; }",
            "while a; do b; done < <(c)",
        ),
        *("case a in (a|b) c ;& *) esac", "if !(a); then b; fi", "A=(a # )\n b) c", "a done fi }"),
        *("a 'b", 'a "$(b"', "a ${b", "a `b", "a (b)", "a <b>", "; a", "a && || b", "a |", "a ;; b", "fi"),
        *("if a; then b", "while a; b; done", "{ a }", "case a in b c) ;; esac", "f() a", "(a) b"),
    ],
)
def test_what_is_valid_is_what_bash_takes(text):
    is_valid = subprocess.run(["bash", "-n"], input=text, capture_output=True, text=True).returncode == 0
    assert (parsed(text).broken_line is None) == is_valid


def test_the_first_broken_line_is_named_and_the_lines_after_it_are_read():
    script = parsed("a\nit's (so)\nb (c)\nif d; then e; fi")
    assert script.broken_line == 2
    assert [statement.line for statement in script.body] == [1, 4]
    assert script.has_control_flow


def test_a_line_of_flags_is_joined_to_its_command_but_a_pattern_of_a_case_is_not():
    assert with_continuations_mended("a # b\n\n  --c\nd") == ("a \\\n \\\n--c\nd", 3)
    case = "case $1 in\n  --a) b ;;\n  --c) d ;;\nesac"
    assert with_continuations_mended(case) == (case, None)


@pytest.mark.parametrize(
    "opening", ["(", "((", "{ ", "$(", "$((", '"${a:-', "$(( $(", "if ", "! ", "cat <<E\n"]
)
def test_nesting_without_end_is_a_broken_line(opening):
    assert parsed(opening * 3000 + "a").broken_line == 1
