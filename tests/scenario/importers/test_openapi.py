import json

import pytest

from simrl import load_scenario
from simrl.core.files import BUNDLED
from simrl.scenario.dialects import validator, violation
from tests.real_servers import episodes
from tests.rest_servers import api  # noqa: F401

# ruff: noqa: F811
SHOP = """
openapi: 3.0.3
servers: [{url: "https://{region}.shop.example/v1", variables: {region: {default: eu}}}]
paths:
  /orders:
    get:
      operationId: listOrders
      summary: List orders.
      tags: [orders]
      parameters:
        - {name: tags, in: query, explode: false, schema: {type: array, items: {type: string}}}
        - $ref: "#/components/parameters/Page"
        - {name: X-Key, in: header, schema: {type: string}}
    post:
      operationId: createOrder
      tags: [orders]
      parameters: [{name: Idempotency-Key, in: header, schema: {type: string}}, {name: Host, in: header}]
      requestBody:
        required: true
        content:
          application/xml: {}
          application/json: {schema: {$ref: "#/components/schemas/Order"}}
      responses: {201: {description: Made.}}
  /orders/{id}:
    parameters: [{name: id, in: path, schema: {type: integer}}]
    delete: {tags: [orders, admin]}
    put:
      operationId: Change an order!
      parameters: [{name: id, in: query, schema: {type: string}}, {name: body, in: query}]
      requestBody:
        content: {application/x-www-form-urlencoded: {schema: {properties: {note: {type: string}}}}}
  /parts/{sku}:
    get: {operationId: listOrders}
components:
  parameters:
    Page: {name: page, in: query, description: From 1., schema: {type: integer, minimum: 0, exclusiveMinimum: true}}
  securitySchemes:
    key: {type: apiKey, in: header, name: X-Key}
  schemas:
    Order:
      type: object
      required: [id, part]
      properties:
        id: {type: integer, readOnly: true}
        size: {type: string, enum: [S, M], nullable: true, x-internal: 1}
        part: {$ref: "#/components/schemas/Part"}
        spare: {nullable: true, allOf: [{$ref: "#/components/schemas/Part"}]}
    Part:
      type: object
      properties:
        name: {type: string}
        parts: {type: array, items: {$ref: "#/components/schemas/Part"}}
"""


@pytest.fixture
def imported(cli, write, tmp_path):
    """imported(document, *flags) is the scenario that `init` writes, and what it said."""

    def imported(document, *flags):
        path = write("api.yaml", document) if isinstance(document, str) else write("api.json", json.dumps(document))
        result = cli("init", tmp_path / "new.yaml", "--openapi", path, *flags)
        assert result.code == 0, result.err
        return load_scenario(tmp_path / "new.yaml"), result.err

    return imported


def tools(scenario):
    return {tool.name: tool for tool in scenario.tools}


def posting(schema, **keys):
    body = {"content": {"application/json": {"schema": schema}}}
    return {"openapi": "3.1.0", "paths": {"/a": {"post": {"operationId": "a", "requestBody": body}}}} | keys


def test_each_operation_is_a_tool_with_a_name_of_its_own(imported):
    scenario, notes = imported(SHOP)
    assert {name: (tool.read_only, list(tool.properties), tool.required) for name, tool in tools(scenario).items()} == {
        "listOrders": (True, ["tags", "page"], []),
        "createOrder": (False, ["Idempotency-Key", "body"], ["body"]),
        "delete_orders_by_id": (False, ["id"], ["id"]),
        "Change_an_order": (False, ["id", "id_query", "body_query", "body"], ["id"]),
        "listOrders_2": (True, ["sku"], ["sku"]),
    }
    assert "api.yaml:32: two operations are named 'listOrders', so GET /parts/{sku} is 'listOrders_2'" in notes
    assert tools(scenario)["listOrders"].properties["page"]["description"] == "From 1."
    assert tools(scenario)["createOrder"].http.status == 201


@pytest.mark.parametrize(
    ("body", "is_valid"),
    [
        ({"part": {"parts": [{"parts": [{"name": "bolt"}]}]}, "size": None, "spare": None}, True),
        ({"part": {"parts": [{"parts": [{"name": 7}]}]}}, False),
        ({"part": {}, "size": "L"}, False),
        ({"part": None}, False),
        ({"part": {}, "spare": 3}, False),
    ],
)
def test_a_schema_keeps_its_cycles_and_its_nulls(imported, body, is_valid):
    parameters = tools(imported(SHOP)[0])["createOrder"].parameters
    assert (violation(validator(parameters), {"body": body}) is None) == is_valid
    assert not any(word in json.dumps(parameters) for word in ("nullable", "components", "x-internal", '"id"'))


async def test_a_scenario_that_extends_the_import_needs_only_the_url(imported, write, api):
    imported(SHOP)
    server = api()
    await episodes(
        write("mine.yaml", f"extends: new.yaml\nreal: {{http: '{server.url}/v1'}}"),
        [
            ("listOrders", {"tags": ["a", "b"], "page": 2}),
            ("createOrder", {"Idempotency-Key": "k", "body": {"part": {}}}),
            ("Change_an_order", {"id": 1, "id_query": "x", "body_query": "y", "body": {"note": "a b"}}),
            ("listOrders", {"page": 0}),
            ("listOrders", {"pgae": 1}),
        ],
    )
    assert [(request.method, request.target, request.body) for request in server.received] == [
        ("GET", "/v1/orders?tags=a,b&page=2", b""),
        ("POST", "/v1/orders", b'{"part": {}}'),
        ("PUT", "/v1/orders/1?id=x&body=y", b"note=a%20b"),
    ]
    assert [server.received[1].headers[name] for name in ("Idempotency-Key", "Content-Type")] == [
        "k",
        "application/json",
    ]


async def test_swagger_2_is_fetched_from_a_url_and_called_there(cli, api, tmp_path, monkeypatch):
    strings = {"type": "array", "items": {"type": "string"}}
    lists = [{"name": n, "in": "query", "collectionFormat": n} | strings for n in ("csv", "pipes", "multi")]
    edit = {"name": "options", "in": "body", "schema": {"$ref": "#/definitions/Edit"}}
    document = {
        "swagger": "2.0",
        "basePath": "/api",
        "securityDefinitions": {
            "basic": {"type": "basic"},
            "token": {"type": "apiKey", "in": "header", "name": "Authorization", "description": 'Start with "token".'},
        },
        "definitions": {"Edit": {"properties": {"due": {"type": "string", "x-nullable": True}}}},
        "paths": {
            "/a": {
                "get": {"operationId": "a/list", "parameters": lists},
                "patch": {"operationId": "edit", "parameters": [edit]},
                "put": {"operationId": "form", "parameters": [{"name": "tags", "in": "formData"} | strings]},
                "post": {"operationId": "upload", "parameters": [{"name": "file", "in": "formData", "type": "file"}]},
            }
        },
    }
    server = api(lambda _: (200, document))
    monkeypatch.setenv("API_TOKEN", "t0ken-value")
    assert cli("init", tmp_path / "n", "--openapi", f"{server.url}/docs/spec", "--token-env", "API_TOKEN").code == 0
    calls = [
        ("a/list", {name: ["x", "y"] for name in ("csv", "pipes", "multi")}),
        ("edit", {"body": {"due": None}}),
        ("form", {"body": {"tags": ["x", "y"]}}),
        ("upload", {"body": {"file": "text"}}),
    ]
    await episodes(tmp_path / "n.yaml", calls)
    fetch, listing, patch, form, upload = server.received
    assert (fetch.headers["Authorization"], listing.headers["Authorization"]) == (None, "token t0ken-value")
    assert listing.target == "/api/a?csv=x,y&pipes=x%7Cy&multi=x&multi=y"
    assert (patch.body, form.body) == (b'{"due": null}', b"tags=x,y") and b'filename="file"' in upload.body


@pytest.mark.parametrize(
    ("scheme", "section", "name", "prefix"),
    [
        ({"type": "http", "scheme": "Bearer"}, "headers", "Authorization", "Bearer "),
        ({"type": "oauth2"}, "headers", "Authorization", "Bearer "),
        ({"type": "http", "scheme": "basic"}, "headers", "Authorization", "Basic "),
        ({"type": "apiKey", "in": "header", "name": "X-Key"}, "headers", "X-Key", ""),
        ({"type": "apiKey", "in": "query", "name": "key"}, "query", "key", ""),
        ({"type": "apiKey", "in": "cookie", "name": "sid"}, "headers", "Cookie", "sid="),
    ],
)
def test_a_token_is_sent_as_the_security_scheme_says(imported, scheme, section, name, prefix):
    document = posting({}, components={"securitySchemes": {"s": scheme}})
    real = imported(document, "--url", "http://127.0.0.1:1", "--token-env", "KEY")[0].real
    assert (getattr(real, section)[name].from_env, getattr(real, section)[name].prefix) == ("KEY", prefix)


def test_the_documents_own_server_is_not_called_unasked(imported):
    scenario, notes = imported(SHOP)
    assert scenario.real is None and "real: {http: https://eu.shop.example/v1}" in notes


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        (["--only", "tag:orders", "--exclude", "tag:admin"], ["listOrders", "createOrder"]),
        (["--only", "createOrder,/parts/*"], ["createOrder", "listOrders_2"]),
        (["--only", "GET *", "--only", "delete*"], ["listOrders", "delete_orders_by_id", "listOrders_2"]),
        (["--only", "/orders/{id}"], ["delete_orders_by_id", "Change_an_order"]),
    ],
)
def test_operations_are_picked_by_name_tag_path_or_method(imported, cli, tmp_path, flags, names):
    assert list(tools(imported(SHOP, *flags)[0])) == names
    listed = cli("init", "--openapi", tmp_path / "api.yaml", "--list", *flags).out
    assert [line.split()[0] for line in listed.splitlines()] == names


def test_a_scenario_can_take_its_tools_straight_from_the_document(write):
    write("api.yaml", SHOP)
    text = """
        tools:
          - {from: api.yaml, only: ["tag:orders"], exclude: ["DELETE *"]}
          - {name: listOrders, http: {fields: [id]}}
        tasks: [{id: a, prompt: List., checks: [{called: listOrders}]}]
    """
    listing, creating = load_scenario(write("s.yaml", text)).tools
    assert (listing.http.path, listing.http.fields, creating.name) == ("/orders", ("id",), "createOrder")


def test_references_reach_files_beside_the_document_and_nothing_else(imported, write, api, tmp_path_factory):
    server, outside = api(), tmp_path_factory.mktemp("outside") / "x.json"
    outside.write_text('{"type": "string"}')
    write("parts/pet.yaml", "Pet: {properties: {age: {$ref: '#/Age'}}}\nAge: {type: integer}")
    references = {
        "pet": "parts/pet.yaml#/Pet",
        "far": f"{server.url}/x.json",
        "out": str(outside),
        "odd": "//[\0",
        "lost": "#/x",
    }
    scenario, notes = imported(posting({"properties": {name: {"$ref": to} for name, to in references.items()}}))
    assert scenario.tools[0].properties["body"]["properties"] == {
        "pet": {"properties": {"age": {"type": "integer"}}},
        **{name: {} for name in ("far", "out", "odd", "lost")},
    }
    assert not server.received and notes.count("so any value is taken there") == 4


def test_references_that_double_at_each_of_many_levels_stay_small(imported):
    levels = {
        f"L{n}": {"properties": {side: {"$ref": f"#/components/schemas/L{n + 1}"} for side in "ab"[: 1 + (n < 40)]}}
        for n in range(120)
    }
    document = posting({"$ref": "#/components/schemas/L0"}, components={"schemas": levels | {"L120": {}}})
    assert len(json.dumps(imported(document)[0].tools[0].parameters)) < 10_000


def test_an_operation_that_cannot_be_read_is_left_out_with_its_cause(imported):
    document = posting({"type": "strin", "properties": {"a": {"required": True}}})
    document["paths"] |= {
        "/b": {"get": {"parameters": [{"$ref": "#/paths/~1b/get/parameters/0"}]}},
        "/c": {"get": {"parameters": [{"name": "x", "in": "body"}]}},
        "d": {"get": {}},
        "/e": None,
    }
    scenario, notes = imported(document)
    assert list(tools(scenario)) == ["a"]
    assert all(cause in notes for cause in ("go in a circle", "is `in: body`", "a path starts with /", "no type"))


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ('[{"name": "a"}]', [], "not an OpenAPI document"),
        ("<!DOCTYPE html>", [], "this is a web page"),
        ("openapi: 4.0.0", [], "reads 2, 3.0 and 3.1"),
        ("openapi: 3.1.0\npaths: []", [], "no operations"),
        ('{"openapi": "3.1.0",\n}', [], "api:2: not valid JSON"),
        (SHOP, ["--only", "orders"], "did you mean 'tag:orders'?"),
        (SHOP, ["--only", "createOrder", "--exclude", "*"], "also excluded"),
        (SHOP, ["--url", "shop.example"], "must start with http"),
        (SHOP, ["--tools", "x.json"], "takes no --tools"),
        (json.dumps(posting({})), ["--token-env", "KEY"], "names no server"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_wrong_input_is_refused_and_nothing_is_written(cli, write, tmp_path, text, flags, cause):
    result = cli("init", tmp_path / "new.yaml", "--openapi", write("api", text), *flags)
    assert result.code == 2 and cause in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["api"]


def test_a_url_that_gives_no_document_is_named_without_its_secrets(cli, api, tmp_path):
    replies = iter([(401, "no"), (200, b"{oops")])
    server = api(lambda _: next(replies))
    for cause in (" answered with HTTP 401", ":1: not valid JSON"):
        result = cli("init", tmp_path / "new.yaml", "--openapi", f"{server.url}/spec?key=s3cret")
        assert result.code == 2 and f"{server.url}/spec{cause}" in result.err


def test_the_example_imports_and_its_batch_is_found_by_a_pack(imported, tmp_path):
    scenario, _ = imported((BUNDLED / "examples/shop_openapi.yaml").read_text(encoding="utf-8"))
    assert list(tools(scenario)) == ["listOrders", "createOrder", "cancelOrder", "listProducts"]
    batch = load_scenario(tmp_path / "new.yaml", ["partial_batches"]).perturbations[-1]
    assert (batch.tools, batch.effect.argument) == (("createOrder",), "body.product_ids")


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [{"$ref": "#/x/Base"}], "required": ["id", "name"]},
        {"allOf": [{"$ref": "#/x/Base"}, {"required": ["id", "name"]}]},
        {"allOf": [{"$ref": "#/x/Needs"}, {"allOf": [{"$ref": "#/x/Base"}]}]},
    ],
)
def test_a_field_that_is_only_in_replies_is_not_required_by_another_part(imported, schema):
    parts = {"Base": {"properties": {"id": {"allOf": [{"readOnly": True}]}}}, "Needs": {"required": ["id", "name"]}}
    checker = validator(imported(posting(schema, x=parts))[0].tools[0].parameters)
    assert violation(checker, {"body": {"name": "a"}}) is None and "'name'" in violation(checker, {"body": {}})


def test_a_media_type_that_only_sounds_like_a_form_is_sent_as_text(imported):
    document, kind = posting({}), "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
    document["paths"]["/a"]["post"]["requestBody"]["content"] = {kind: {"schema": {"type": "object"}}}
    assert imported(document)[0].tools[0].properties["body"]["type"] == "string"
