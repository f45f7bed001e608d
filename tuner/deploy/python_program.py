"""Finds vLLM's engine in a Python program, from its syntax tree. Nothing is imported or run."""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tuner.deploy.deployment import Deployment
from tuner.deploy.formats.document import YamlDocument
from tuner.deploy.formats.platforms import flags_from, platform_deployments, serving
from tuner.deploy.formats.ray_serve import llm_config_deployments
from tuner.deploy.importing.files import Files

_ENGINES = ("LLM", "EngineArgs", "AsyncEngineArgs", "LLMConfig", "vLLMEngineProcessorConfig")
_MENTIONS_ONE = re.compile(rf"\b(?:{'|'.join(_ENGINES)})\(|subprocess\.|os\.system\(")
_UNKNOWN = "$(python \u2026)"  # which the spec leaves out, and names
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: lambda base, power: base ** min(power, 64),
}
Function = ast.FunctionDef | ast.AsyncFunctionDef
_MOST_CALLS = 200
_MOST_CHARACTERS = 100_000


def deployments_in_python(
    text: str, known: dict[str, str], arguments: Sequence[str], files: Files
) -> list[Deployment]:
    """`known` holds variables of the environment."""
    if not _MENTIONS_ONE.search(text):
        return []
    blocks = re.findall(r"(?ms)^```(?:py|python)? *\n(.*?)^```", text)
    for source in [text, *("\n" * text.count("\n", 0, text.index(each)) + each for each in blocks)]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                found = list(_Program(known, arguments, files).deployments(ast.parse(source).body))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
        if found:
            return _distinct(found)
    return []


def _distinct(found: list[Deployment]) -> list[Deployment]:
    """A function that is called twice may start the same thing twice."""
    kept: list[Deployment] = []
    for each in found:
        if not any(each.line == other.line and each == other for other in kept):
            kept.append(each)
    return kept


class _Program:
    def __init__(self, known: dict[str, str], arguments: Sequence[str], files: Files) -> None:
        self._known, self._arguments, self._files = known, arguments, files
        self._defaults: dict[str, None] = {}  # the names of those that were taken
        self._names: dict[str, Any] = {"os.environ": {}}
        self._options: dict[str, Any] = {}  # argparse's defaults
        self._engines: dict[str, Deployment] = {}  # by the name that holds one
        self._functions: dict[str, Function] = {}
        self._called: set[str] = set()
        self._calls_left = _MOST_CALLS
        self._read: dict[str, list[Deployment]] = {}

    def deployments(self, body: list[ast.stmt]) -> Iterator[Deployment]:
        """A function that nothing here calls comes last, with the defaults of its parameters."""
        for call in (node for each in body for node in ast.walk(each) if isinstance(node, ast.Call)):
            self._add_option(call)
        yield from self._block(body, is_certain=True)
        while uncalled := [each for name, each in self._functions.items() if name not in self._called]:
            yield from self._enter(uncalled[0], None, is_certain=True)

    def _enter(self, function: Function, call: ast.Call | None, *, is_certain: bool) -> Iterator[Deployment]:
        self._called.add(function.name)
        self._calls_left -= 1
        outer, parameters = dict(self._names), function.args
        names = [each.arg for each in parameters.args if each.arg not in ("self", "cls")]
        given: dict[str, Any] = dict.fromkeys(
            [*names, *(each.arg for each in parameters.kwonlyargs)], _UNKNOWN
        )
        for name, default in zip(reversed(names), reversed(parameters.defaults), strict=False):
            given[name] = self._value(default) if call else _Default(name, self._value(default))
        if call:
            given |= dict(zip(names, map(self._value, call.args), strict=False)) | self._keywords(call)
        self._names |= given
        yield from self._block(function.body, is_certain=is_certain)
        self._names = outer | {"os.environ": self._names["os.environ"]}

    def _block(self, body: list[ast.stmt], *, is_certain: bool) -> Iterator[Deployment]:
        for statement in body:
            if isinstance(statement, Function):
                self._functions[statement.name] = statement
            elif isinstance(statement, ast.ClassDef):
                yield from self._block(statement.body, is_certain=is_certain)
                if made := self._functions.pop("__init__", None):
                    made.name = statement.name
                    self._functions[made.name] = made
            elif hasattr(statement, "body"):
                yield from self._compound(statement, statement.body, is_certain=is_certain)
            else:
                yield from self._calls_in(statement, is_certain=is_certain)
                self._follow(statement, is_certain=is_certain)

    def _compound(
        self, statement: ast.stmt, body: list[ast.stmt], *, is_certain: bool
    ) -> Iterator[Deployment]:
        is_main = isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)
        always_runs = is_main or isinstance(statement, ast.With | ast.Try)
        if isinstance(statement, ast.For):
            for name in ast.walk(statement.target):
                self._names[ast.unparse(name)] = _UNKNOWN
        yield from self._block(body, is_certain=is_certain and always_runs)
        yield from self._block(getattr(statement, "orelse", []), is_certain=False)

    def _calls_in(self, statement: ast.stmt, *, is_certain: bool) -> Iterator[Deployment]:
        for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
            if _called(call) in _ENGINES:
                for found in self._engine(call):
                    for target in getattr(statement, "targets", ()):
                        self._engines[ast.unparse(target)] = found
                    yield found
            elif ast.unparse(call.func).startswith(("subprocess.", "os.system")) and call.args:
                yield from self._process(call)
            elif _called(call) in self._functions and self._calls_left > 0:
                yield from self._enter(self._functions[_called(call)], call, is_certain=is_certain)

    def _follow(self, statement: ast.stmt, *, is_certain: bool) -> None:
        """What is set under a condition is not known afterwards."""
        match statement:
            case ast.AugAssign(target=owner, op=ast.BitOr(), value=node):
                self._update(owner, self._value(node), is_certain)
            case ast.AugAssign(target=owner, op=ast.Add(), value=node) if self._holds_a_list(owner):
                self._extend(owner, self._value(node), is_certain)
            case ast.AugAssign(target=target):
                self._assign([target], _UNKNOWN, is_certain)
            case ast.Assign(targets=[ast.Attribute(value=owner, attr=key)], value=node) if (
                ast.unparse(owner) in self._engines
            ):
                found = self._engines[ast.unparse(owner)]
                found.flags = found.flags | flags_from({key: self._value(node) if is_certain else _UNKNOWN})
            case ast.Assign(targets=targets, value=node):
                self._assign(targets, self._value(node), is_certain)
            case ast.AnnAssign(target=target, value=ast.expr() as node):
                self._assign([target], self._value(node), is_certain)
            case ast.Delete(targets=[ast.Subscript(value=owner, slice=key)]):
                self._update(owner, {str(self._value(key)): None}, is_certain)
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr=method)) as call):
                self._call_method(owner, method, call, is_certain)

    def _assign(self, targets: Sequence[ast.expr], value: Any, is_certain: bool) -> None:
        for target in targets:
            name = ast.unparse(target)
            if isinstance(target, ast.Subscript):
                self._update(target.value, {str(self._value(target.slice)): value}, is_certain)
            elif name != "os.environ":
                # Where it had no value before, no other can reach a later use.
                self._names[name] = value if is_certain or name not in self._names else _UNKNOWN

    def _call_method(self, owner: ast.expr, method: str, call: ast.Call, is_certain: bool) -> None:
        values = list(map(self._value, call.args))
        if method == "update":
            self._update(owner, values[0] if values else self._keywords(call), is_certain)
        elif method in ("append", "extend") and values and self._holds_a_list(owner):
            self._extend(owner, values[:1] if method == "append" else values[0], is_certain)
        elif method == "pop" and values:
            self._update(owner, {str(values[0]): None}, is_certain)
        elif method == "setdefault" and len(values) == 2:
            old = self._names.get(ast.unparse(owner))
            if isinstance(old, dict) and str(values[0]) not in old:
                self._update(owner, {str(values[0]): values[1]}, is_certain)

    def _update(self, owner: ast.expr, entries: Any, is_certain: bool) -> None:
        name = ast.unparse(owner)
        if not isinstance(self._names.get(name), dict):
            return
        new = entries if isinstance(entries, dict) else {"**": _UNKNOWN}
        self._names[name] = self._names[name] | (new if is_certain else dict.fromkeys(new, _UNKNOWN))

    def _extend(self, owner: ast.expr, more: Any, is_certain: bool) -> None:
        added = more if is_certain and isinstance(more, list) else [_UNKNOWN]
        self._names[ast.unparse(owner)] = self._value(owner) + added

    def _holds_a_list(self, name: ast.expr) -> bool:
        return isinstance(self._names.get(ast.unparse(name)), list)

    def _process(self, call: ast.Call) -> list[Deployment]:
        """Of a command line that it starts."""
        given = self._value(call.args[0])
        words = [str(each) for each in given] if isinstance(given, list) else ["sh", "-c", str(given)]
        container = {"command": words, "env": self._assignments()}
        return self._deployments_at(call, platform_deployments, container=container)

    def _engine(self, call: ast.Call) -> list[Deployment]:
        settings = self._keywords(call)
        notes = []
        if "**" in settings:
            del settings["**"]
            notes.append("The settings behind `**` are only known when it runs, and are missing.")
        if _called(call) == "LLMConfig":
            inherited = self._environment()
            found = self._deployments_at(call, llm_config_deployments, config=settings, inherited=inherited)
        else:
            found = self._direct_call(call, settings)
            notes.append("It calls the engine directly, and trials go through `vllm serve`.")
        if self._defaults:
            notes.append(f"These are not set, so their defaults are taken: {', '.join(self._defaults)}.")
        return [replace(each, notes=[*each.notes, *notes]) for each in found]

    def _direct_call(self, call: ast.Call, settings: dict[str, Any]) -> list[Deployment]:
        model = (
            self._value(call.args[0]) if call.args else settings.pop("model", settings.get("model_source"))
        )
        flags = flags_from(settings.get("engine_kwargs") if "model_source" in settings else settings)
        if len(call.args) > 1:
            flags["tokenizer"] = self._value(call.args[1])
        return self._deployments_at(
            call,
            platform_deployments,
            container=serving([], self._assignments()),
            model=None if model in (None, _UNKNOWN) else str(model),
            flags=flags,
        )

    def _deployments_at(
        self, call: ast.Call, read: Callable[..., list[Deployment]], **settings: Any
    ) -> list[Deployment]:
        """A function may be entered many times, and a command is slow to read, so each is read once."""
        key = repr((call.lineno, settings))
        if key not in self._read:
            self._read[key] = read(
                YamlDocument(None, {(): call.lineno}, files=self._files), place=(), **settings
            )
        return self._read[key]

    def _environment(self) -> dict[str, Any]:
        entries = self._names["os.environ"].items()
        return {name: value for name, value in entries if name != "**" and value is not None}

    def _assignments(self) -> list[str]:
        return [f"{name}={value}" for name, value in self._environment().items()]

    def _add_option(self, call: ast.Call) -> None:
        given = self._keywords(call) if _called(call) in ("add_argument", "set_defaults") else {}
        if _called(call) == "set_defaults":
            self._options |= {key: _Default(f"--{key}", value) for key, value in given.items()}
        elif _called(call) == "add_argument" and call.args:
            names = [str(self._value(each)) for each in call.args]
            name = max(names, key=len)
            switch = {"store_true": True, "store_false": False}.get(str(given.get("action")))
            value: Any = _Default(name, given.get("default", None if switch is None else not switch))
            words: list[str] = []
            for word in self._arguments:
                words += word.split("=", 1) if word.startswith("--") else [word]
            for word, following in zip(words, [*words[1:], None], strict=False):
                if word in names:
                    value = following if switch is None else switch
            self._options[str(given.get("dest") or name.lstrip("-").replace("-", "_"))] = value

    def _keywords(self, call: ast.Call) -> dict[str, Any]:
        return self._entries([(each.arg, each.value) for each in call.keywords])

    def _entries(self, pairs: list[tuple[str | None, ast.expr]]) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, node in pairs:
            value = self._value(node)
            if key:
                entries[key] = value
            else:
                entries |= value if isinstance(value, dict) else {"**": _UNKNOWN}
        return entries

    def _value(self, node: ast.expr) -> Any:
        try:
            value = self._evaluated(node)
        except (TypeError, ValueError, ArithmeticError, LookupError):
            return _UNKNOWN
        if isinstance(value, _Default):
            self._defaults[value.name] = None
            return value.value
        return _UNKNOWN if len(str(value)) > _MOST_CHARACTERS else value

    def _evaluated(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=str() | int() | float() | None as value):
                return value
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return list(map(self._value, items))
            case ast.Dict(keys=keys, values=values):
                return self._entries(
                    [(str(self._value(k)) if k else None, v) for k, v in zip(keys, values, strict=True)]
                )
            case ast.JoinedStr(values=parts):
                return "".join(str(self._value(part)) for part in parts)
            case ast.FormattedValue(value=inner, format_spec=None):
                return self._value(inner)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._value(operand)
            case ast.BinOp(left=left, op=sign, right=right):
                return _computed(self._value(left), sign, self._value(right))
        return self._looked_up(node)

    def _looked_up(self, node: ast.expr) -> Any:
        match node:
            case ast.Subscript(value=owner, slice=key):
                if ast.unparse(owner) == "os.environ":
                    return self._variable(self._value(key))
                return dict(self._value(owner))[self._value(key)]
            case ast.Attribute(value=ast.Name(id="sys"), attr="executable"):
                return "python3"
            case ast.Name() | ast.Attribute() if ast.unparse(node) in self._names:
                return self._names[ast.unparse(node)]
            case ast.Attribute(value=ast.Name(id=owner), attr=name):
                return name if owner == "torch" else self._options[name]
            case ast.Call():
                return self._result(node)
        return _UNKNOWN

    def _result(self, call: ast.Call) -> Any:
        name, values = ast.unparse(call.func), list(map(self._value, call.args))
        if name in ("os.getenv", "os.environ.get"):
            return self._variable(*values)
        if name in ("int", "float", "str") and len(values) == 1:
            is_figure = name != "str" and not re.search(r"\$[({]", str(values[0]))
            return {"int": int, "float": float}[name](values[0]) if is_figure else values[0]
        return (
            self._keywords(call) if (name == "dict" or name.endswith("Config")) and not values else _UNKNOWN
        )

    def _variable(self, name: str, default: Any = None) -> Any:
        given = {**self._known, **self._names["os.environ"]}
        if name in given:
            return given[name]
        return f"${{{name}}}" if default is None else _Default(name, default)


class _Default:
    def __init__(self, name: str, value: Any) -> None:
        self.name, self.value = name, value


def _computed(left: Any, sign: ast.operator, right: Any) -> Any:
    are_numbers = all(isinstance(each, int | float) and abs(each) < 2**64 for each in (left, right))
    return _OPERATORS[type(sign)](left, right) if are_numbers or isinstance(sign, ast.Add) else _UNKNOWN


def _called(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")
