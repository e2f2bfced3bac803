from email import message_from_bytes
from urllib.parse import parse_qsl, unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from simrl import ToolError
from simrl.envs.http_request import joined, request_on
from simrl.scenario.real import RealHttp
from simrl.scenario.real.http import Route

LIST, OBJECT = ["a", "b,c"], {"R": 1, "G": True}


def request(arguments, path="/things", api=None, **keys):
    return request_on(Route.model_validate({"method": "post", "path": path, **keys}), arguments, api)


@pytest.mark.parametrize(
    ("how", "value", "query"),
    [
        ({}, LIST, "x=a&x=b%2Cc"),
        ({}, OBJECT, "R=1&G=true"),
        ({}, 3.0, "x=3"),
        ({}, None, ""),
        ({}, "", "x="),
        ({"explode": False}, LIST, "x=a,b%2Cc"),
        ({"explode": False}, [], ""),
        ({"explode": False}, OBJECT, "x=R,1,G,true"),
        ({"style": "spaceDelimited"}, LIST, "x=a%20b%2Cc"),
        ({"style": "pipeDelimited"}, LIST, "x=a%7Cb%2Cc"),
        ({"style": "deepObject"}, {"a": {"b": [7]}}, "x%5Ba%5D%5Bb%5D%5B0%5D=7"),
        ({"style": "json"}, {"a": 1}, "x=%7B%22a%22%3A%201%7D"),
        ({"name": "y[]"}, "é", "y%5B%5D=%C3%A9"),
    ],
)
def test_a_query_is_written_in_the_parameters_style(how, value, query):
    assert joined(request({"x": value}, parameters={"x": how}).query) == query


@pytest.mark.parametrize(
    ("how", "value", "segment"),
    [
        ({}, LIST, "a,b%2Cc"),
        ({"explode": True}, OBJECT, "R=1,G=true"),
        ({"style": "label", "explode": True}, LIST, ".a.b%2Cc"),
        ({"style": "matrix"}, LIST, ";x=a,b%2Cc"),
        ({"style": "matrix", "explode": True}, LIST, ";x=a;x=b%2Cc"),
        ({}, "group/project", "group%2Fproject"),
        ({}, "v1..v2", "v1..v2"),
        ({}, "{x}", "%7Bx%7D"),
    ],
)
def test_a_path_is_written_in_the_parameters_style(how, value, segment):
    assert request({"x": value}, "/things/{x}/parts", parameters={"x": how}).path == f"/things/{segment}/parts"


@pytest.mark.parametrize("value", ["", [], ".", "..", "../admin", "a/../../b", "..\\b", "%2e%2e/b", "..;x/b"])
def test_a_value_that_a_server_could_read_as_another_path_is_refused(value):
    with pytest.raises(ToolError, match="x: it is part of the path"):
        request({"x": value}, "/things/{x}")


def test_dots_are_refused_where_the_path_and_its_arguments_make_them_together():
    with pytest.raises(ToolError, match="part of the path"):
        request({"x": "."}, "/things/{x}", parameters={"x": {"style": "label"}})


def test_slashes_can_be_refused():
    with pytest.raises(ToolError, match="cannot hold a slash"):
        request({"x": "1/parts"}, "/things/{x}", RealHttp(http="http://127.0.0.1:1", refuse_slashes=True))


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.text("./\\%?#&=;@:{} \r\n\0é2eEfa", max_size=8))
def test_any_text_stays_in_its_place_or_is_refused(text):
    places = {"h": {"in": "header"}, "c": {"in": "cookie"}}
    usual = dict.fromkeys("pqhc", "v")
    for argument in usual:
        try:
            sent = request(usual | {argument: text}, "/things/{p}/parts", parameters=places)
        except ToolError:
            assert argument in "ph"
            continue
        _, things, segment, parts = sent.path.split("/")
        assert (things, parts) == ("things", "parts") and not set(segment) & set("?#;\\ \r\n")
        ((_, cookie),) = (pair.split("=") for pair in sent.headers["Cookie"].split(";"))
        ((_, in_query),) = parse_qsl(joined(sent.query), keep_blank_values=True)
        read = {"p": unquote(segment), "q": in_query, "c": unquote(cookie), "h": sent.headers["h"]}
        assert read == usual | {argument: text.strip() if argument == "h" else text}
        assert sent.headers.keys() == {"h", "Cookie"} and sent.headers["h"].isprintable()


@pytest.mark.parametrize("key", ["key", "fixed", "limit"])
def test_an_objects_keys_cannot_replace_other_parts_of_the_query(key):
    api = RealHttp(http="http://127.0.0.1:1", query={"key": "k"})
    with pytest.raises(ToolError, match=f"filter: it cannot set '{key}'"):
        request({"filter": {key: "mine"}, "limit": 1}, "/things?fixed=1", api)


@pytest.mark.parametrize(
    ("value", "cause"), [("\ud800", "not valid Unicode"), ("a" * 70_000, "URL of over")], ids=str.isascii
)
def test_text_that_no_url_can_hold_is_refused(value, cause):
    with pytest.raises(ToolError, match=cause):
        request({"q": value})


def test_a_body_is_json_a_form_or_text():
    body = {"name": "a&b=c", "tags": ["x", "y"], "ids": [1, 2], "meta": {"k": 1}, "none": None}
    form = {"content_type": "application/x-www-form-urlencoded", "encoding": {"ids": {"explode": False}}}
    assert request({"body": body}, **form).content == b"name=a%26b%3Dc&tags=x&tags=y&ids=1,2&meta%5Bk%5D=1"
    assert request({"body": "é"}).content == '"é"'.encode()
    assert request({"body": "<a/>"}, content_type="application/xml").content == b"<a/>"
    assert request({}).content is None


def test_a_multipart_body_keeps_each_field_apart():
    body = {"file": "one\r\n--simrl\r\n100%41", 'x"\r\nX-Extra: 1': 2, "tags": ["a", "b"]}
    sent = request({"body": body}, content_type="multipart/form-data", uploads=["file"])
    parts = message_from_bytes(f"Content-Type: {sent.headers['Content-Type']}\r\n\r\n".encode() + sent.content)
    assert [(part.get_filename(), part.get_payload(), part["X-Extra"]) for part in parts.get_payload()] == [
        ("file", body["file"], None),
        *((None, text, None) for text in "2ab"),
    ]


@pytest.mark.parametrize(
    ("route", "cause"),
    [
        ("FETCH /things", "expected a method and a path"),
        ({"method": "GET", "path": "@elsewhere/things"}, "a path starts with /"),
        ("GET /things/../admin", "a path starts with /"),
        ("GET /things?q={q}", "has an argument after its ?"),
        ({"method": "GET", "path": "/", "parameters": {"Host": {"in": "header"}}}, "cannot set the header 'Host'"),
    ],
)
def test_a_wrong_route_is_refused(route, cause):
    with pytest.raises(ValidationError, match=cause):
        Route.model_validate(route)
