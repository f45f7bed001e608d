"""Finds vLLM's engine in a Python program, from its syntax tree. Nothing is imported or run."""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tuner.deploy.importing.platforms import PlatformContainer, flags_from, ray_serve, serving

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
    text: str, known: dict[str, str], arguments: Sequence[str] = ()
) -> list[PlatformContainer]:
    """Each one's place is its line. `known` holds variables of the environment."""
    if not _MENTIONS_ONE.search(text):
        return []
    blocks = re.findall(r"(?ms)^```(?:py|python)? *\n(.*?)^```", text)
    for source in [text, *("\n" * text.count("\n", 0, text.index(each)) + each for each in blocks)]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                found = list(_Program(known, arguments).deployments(ast.parse(source).body))
                if found:
                    return [each for n, each in enumerate(found) if each not in found[:n]]
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
    return []


class _Program:
    def __init__(self, known: dict[str, str], arguments: Sequence[str]) -> None:
        self._known, self._defaults = known, dict[str, None]()
        self._names: dict[str, Any] = {"os.environ": {}}
        self._options: dict[str, Any] = {}  # argparse's defaults
        self._arguments, self._engines = (
            arguments,
            dict[str, PlatformContainer](),
        )  # by the name that holds one
        self._functions: dict[str, Function] = {}
        self._called, self._calls_left = set[str](), _MOST_CALLS

    def deployments(self, body: list[ast.stmt]) -> Iterator[PlatformContainer]:
        """A function that nothing here calls comes last, with the defaults of its parameters."""
        for call in (node for each in body for node in ast.walk(each) if isinstance(node, ast.Call)):
            self._add_option(call)
        yield from self._block(body, is_certain=True)
        while uncalled := [each for name, each in self._functions.items() if name not in self._called]:
            yield from self._enter(uncalled[0], None, is_certain=True)

    def _enter(
        self, function: Function, call: ast.Call | None, *, is_certain: bool
    ) -> Iterator[PlatformContainer]:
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

    def _block(self, body: list[ast.stmt], *, is_certain: bool) -> Iterator[PlatformContainer]:
        for statement in body:
            if isinstance(statement, Function):
                self._functions[statement.name] = statement
            elif isinstance(statement, ast.ClassDef):
                yield from self._block(statement.body, is_certain=is_certain)
                if made := self._functions.pop("__init__", None):
                    made.name = statement.name
                    self._functions[made.name] = made
            elif hasattr(statement, "body"):
                is_main = isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)
                always = is_main or isinstance(statement, ast.With | ast.Try)
                for name in ast.walk(statement.target) if isinstance(statement, ast.For) else ():
                    self._names[ast.unparse(name)] = _UNKNOWN
                yield from self._block(statement.body, is_certain=is_certain and always)
                yield from self._block(getattr(statement, "orelse", []), is_certain=False)
            else:
                for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
                    if _called(call) in _ENGINES:
                        yield (found := self._deployment(call))
                        self._engines |= dict.fromkeys(
                            map(ast.unparse, getattr(statement, "targets", ())), found
                        )
                    elif ast.unparse(call.func).startswith(("subprocess.", "os.system")) and call.args:
                        yield self._process(call)
                    elif (function := self._functions.get(_called(call))) and self._calls_left > 0:
                        yield from self._enter(function, call, is_certain=is_certain)
                self._follow(statement, is_certain)

    def _follow(self, statement: ast.stmt, is_certain: bool) -> None:
        """What is set under a condition is not known afterwards."""

        def update(owner: ast.expr, entries: Any) -> None:
            if isinstance(old := self._names.get(name := ast.unparse(owner)), dict):
                new = entries if isinstance(entries, dict) else {"**": _UNKNOWN}
                self._names[name] = old | {
                    key: value if is_certain else _UNKNOWN for key, value in new.items()
                }

        def extend(owner: ast.expr, more: Any) -> None:
            self._names[ast.unparse(owner)] = self._value(owner) + (
                more if is_certain and isinstance(more, list) else [_UNKNOWN]
            )

        match statement:
            case ast.AugAssign(target=owner, op=ast.BitOr(), value=node):
                update(owner, self._value(node))
            case ast.AugAssign(target=owner, op=ast.Add(), value=node) if self._holds_a_list(owner):
                extend(owner, self._value(node))
            case ast.Assign(targets=[ast.Attribute(value=owner, attr=key)], value=node) if (
                ast.unparse(owner) in self._engines
            ):
                found = self._engines[ast.unparse(owner)]
                found.flags = {
                    **found.flags,
                    **flags_from({key: self._value(node) if is_certain else _UNKNOWN}),
                }
            case ast.Assign(value=node) | ast.AnnAssign(value=ast.expr() as node) | ast.AugAssign(value=node):
                value = _UNKNOWN if isinstance(statement, ast.AugAssign) else self._value(node)
                for target in getattr(statement, "targets", None) or [statement.target]:  # type: ignore[union-attr]
                    if isinstance(target, ast.Subscript):
                        update(target.value, {str(self._value(target.slice)): value})
                    elif (name := ast.unparse(target)) != "os.environ":
                        # Where it had no value before, no other can reach a later use.
                        self._names[name] = value if is_certain or name not in self._names else _UNKNOWN
            case ast.Delete(targets=[ast.Subscript(value=owner, slice=key)]):
                update(owner, {str(self._value(key)): None})
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr=method)) as call):
                values, old = list(map(self._value, call.args)), self._names.get(ast.unparse(owner))
                if method == "update":
                    update(owner, values[0] if values else self._keywords(call))
                elif method in ("append", "extend") and values and self._holds_a_list(owner):
                    extend(owner, values[:1] if method == "append" else values[0])
                elif method == "pop" and values:
                    update(owner, {str(values[0]): None})
                elif (
                    method == "setdefault"
                    and len(values) == 2
                    and isinstance(old, dict)
                    and str(values[0]) not in old
                ):
                    update(owner, {str(values[0]): values[1]})

    def _holds_a_list(self, name: ast.expr) -> bool:
        return isinstance(self._names.get(ast.unparse(name)), list)

    def _process(self, call: ast.Call) -> PlatformContainer:
        """A command line that it starts."""
        given = self._value(call.args[0])
        words = [str(each) for each in given] if isinstance(given, list) else ["sh", "-c", str(given)]
        return PlatformContainer((call.lineno,), serving([], self._environment()) | {"command": words})

    def _environment(self) -> list[str]:
        entries = self._names["os.environ"].items()
        return [f"{name}={value}" for name, value in entries if name != "**" and value is not None]

    def _deployment(self, call: ast.Call) -> PlatformContainer:
        settings = self._keywords(call)
        notes = ["The settings behind `**` are only known when it runs, and are missing."] * (
            "**" in settings
        )
        settings.pop("**", None)
        if _called(call) == "LLMConfig":
            found = ray_serve(settings)
        else:
            model = (
                self._value(call.args[0])
                if call.args
                else settings.pop("model", settings.get("model_source"))
            )
            flags = flags_from(settings.get("engine_kwargs") if "model_source" in settings else settings)
            flags |= {"tokenizer": self._value(call.args[1])} if call.args[1:] else {}
            found = PlatformContainer(
                (), serving([], []), None if model in (None, _UNKNOWN) else str(model), flags
            )
            notes.append("It calls the engine directly, and trials go through `vllm serve`.")
        found.container = {**found.container, "env": [*self._environment(), *found.container["env"]]}
        if self._defaults:
            notes.append(f"These are not set, so their defaults are taken: {', '.join(self._defaults)}.")
        found.place, found.notes = (call.lineno,), [*found.notes, *notes]
        return found

    def _add_option(self, call: ast.Call) -> None:
        given = self._keywords(call) if _called(call) in ("add_argument", "set_defaults") else {}
        if _called(call) == "set_defaults":
            self._options |= {key: _Default(f"--{key}", value) for key, value in given.items()}
        elif _called(call) == "add_argument" and call.args:
            names = [str(self._value(each)) for each in call.args]
            name, switch = (
                max(names, key=len),
                {"store_true": True, "store_false": False}.get(str(given.get("action"))),
            )
            value: Any = _Default(name, given.get("default", None if switch is None else not switch))
            words = [
                part
                for word in self._arguments
                for part in (word.split("=", 1) if word[:2] == "--" else [word])
            ]
            for word, following in zip(words, [*words[1:], None], strict=False):
                value = value if word not in names else following if switch is None else switch
            self._options[str(given.get("dest") or name.lstrip("-").replace("-", "_"))] = value

    def _keywords(self, call: ast.Call) -> dict[str, Any]:
        return self._entries([(each.arg, each.value) for each in call.keywords])

    def _entries(self, pairs: list[tuple[str | None, ast.expr]]) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, node in pairs:
            value = self._value(node)
            entries |= {key: value} if key else value if isinstance(value, dict) else {"**": _UNKNOWN}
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
                sides = self._value(left), self._value(right)
                is_arithmetic = all(isinstance(each, int | float) and abs(each) < 2**64 for each in sides)
                return (
                    _OPERATORS[type(sign)](*sides) if is_arithmetic or isinstance(sign, ast.Add) else _UNKNOWN
                )
            case ast.Subscript(value=owner, slice=key):
                is_outside = ast.unparse(owner) == "os.environ"
                return (
                    self._variable(self._value(key))
                    if is_outside
                    else dict(self._value(owner))[self._value(key)]
                )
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
        return (
            given[name] if name in given else f"${{{name}}}" if default is None else _Default(name, default)
        )


class _Default:
    def __init__(self, name: str, value: Any) -> None:
        self.name, self.value = name, value


def _called(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")
