"""The API's routes. A view's signature says what it takes and gives, and the OpenAPI document is made from that."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import wraps
from importlib.metadata import version
from typing import NamedTuple, get_type_hints

from flask import Blueprint, Flask, Response, request
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from werkzeug.routing import Rule

from storysofar.memory.message import Json
from web.context import checked, json_body, json_response
from web.guards import View
from web.schemas import Error

Schema = type[BaseModel]

_ARGUMENT = re.compile(r"<(?:[^:>]+:)?(\w+)>")
_COMPONENTS = "#/components/schemas/{model}"


@dataclass(frozen=True)
class Operation:
    answers: Mapping[int, Schema | str]  # a schema, or else a description of what comes back
    body: Schema | None
    query: Schema | None
    headers: Mapping[str, str]
    events: Schema | None  # of a streamed answer, before the last one


class Route(NamedTuple):
    method: str
    path: str  # as OpenAPI writes it
    rule: Rule
    view: Callable[..., object]
    operation: Operation


class Api(Blueprint):
    def serves(
        self,
        method: str,
        *rules: str,
        status: int = 200,
        answers: Mapping[int, Schema | str] | None = None,
        body: Schema | None = None,
        headers: Mapping[str, str] | None = None,
        events: Schema | None = None,
    ) -> Callable[[View], View]:
        """A view gets its `body` and `query` checked against their annotations, and may return a schema.

        One that reads its own body, or makes its own response, describes them here. Its docstring is its description.
        """

        def add(view: View) -> View:
            hints = get_type_hints(view)
            given, query = hints.get("body"), hints.get("query")
            optional = bool(given and not any(field.is_required() for field in given.model_fields.values()))

            @wraps(view)
            def serve(**arguments: object) -> Response:
                if query:
                    arguments["query"] = checked(query, request.args.to_dict())
                if given:
                    arguments["body"] = checked(given, json_body(optional))
                answer = view(**arguments)
                return answer if isinstance(answer, Response) else json_response(answer, status)

            operation = Operation(answers or {status: hints["return"]}, body or given, query, headers or {}, events)
            vars(serve)["operation"] = operation
            for rule in rules:
                self.add_url_rule(rule, view_func=serve, methods=[method])
            return view

        return add


def documented_routes(app: Flask) -> Iterator[Route]:
    for rule in app.url_map.iter_rules():
        view = app.view_functions[rule.endpoint]
        if isinstance(operation := getattr(view, "operation", None), Operation):
            for method in sorted((rule.methods or set()) - {"HEAD", "OPTIONS"}):
                yield Route(method, _ARGUMENT.sub(r"{\1}", rule.rule), rule, view, operation)


def openapi_document(app: Flask) -> Json:
    paths: dict[str, Json] = {}
    schemas: dict[Schema, None] = {Error: None}
    for method, path, rule, view, operation in documented_routes(app):
        used = (operation.body, operation.events, *operation.answers.values())
        schemas |= dict.fromkeys(s for s in used if isinstance(s, type))
        paths.setdefault(path, {})[method.lower()] = _describe(rule, view, operation)
    _, definitions = models_json_schema([(schema, "validation") for schema in schemas], ref_template=_COMPONENTS)
    return {
        "openapi": "3.1.0",
        "info": {"title": "storysofar", "version": version("storysofar")},
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {
                "key": {"type": "http", "scheme": "bearer"},
                "anthropic_key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
            },
        },
        "security": [{"key": []}, {"anthropic_key": []}, {}],
    }


def _describe(rule: Rule, view: Callable[..., object], operation: Operation) -> Json:
    summary, _, description = (inspect.getdoc(view) or "").partition("\n\n")
    text = {"type": "string"}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": text} for name in _ARGUMENT.findall(rule.rule)
    ]
    parameters += [{"name": n, "in": "header", "description": d, "schema": text} for n, d in operation.headers.items()]
    if operation.query:
        query = operation.query.model_json_schema()
        for name, schema in query["properties"].items():
            about = {"required": name in query.get("required", ()), "description": schema.pop("description", "")}
            parameters.append({"name": name, "in": "query", "schema": schema, **about})
    responses = {str(status): _response(answer) for status, answer in operation.answers.items()}
    if operation.events and isinstance(last := operation.answers[200], type):
        told = f"Each event's data is a {operation.events.__name__}. The last is a {last.__name__}, or an Error."
        each = [_reference(schema) for schema in (operation.events, last, Error)]
        responses["200"]["content"]["text/event-stream"] = {"schema": {"description": told, "anyOf": each}}
    described: Json = {
        "summary": summary,
        "description": description,
        "parameters": parameters,
        "responses": responses | {"default": _response(Error)},
    }
    return described | ({"requestBody": {"required": True, **_content(operation.body)}} if operation.body else {})


def _response(answer: Schema | str) -> Json:
    return {"description": answer} if isinstance(answer, str) else {"description": answer.__name__, **_content(answer)}


def _content(schema: Schema) -> Json:
    return {"content": {"application/json": {"schema": _reference(schema)}}}


def _reference(schema: Schema) -> Json:
    return {"$ref": _COMPONENTS.format(model=schema.__name__)}
