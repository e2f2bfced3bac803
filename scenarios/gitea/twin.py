"""A twin of Gitea 1.25's issue API, with its habits: what it ignores, what it half does, and how it words a refusal."""

import re
from collections.abc import Callable
from typing import Any

from simrl import HttpReply, State

PAGE, LARGEST_PAGE, LONGEST_TITLE = 30, 50, 255
AGENT = "(SELECT id FROM users WHERE login = 'agent')"


class Refusal(Exception):
    def __init__(self, status: int, message: str, errors: Any = False) -> None:
        body = {"message": message, "url": "http://localhost/api/swagger"}
        self.reply = HttpReply(status, body if errors is False else {"errors": errors} | body)


def not_found(*errors: str, message: str = "not found") -> Refusal:
    return Refusal(404, message, list(errors) or None)


def shortened(title: str) -> str:
    return title if len(title) <= LONGEST_TITLE else f"{title[: LONGEST_TITLE - 3]}…"


def in_repository(method: Callable[..., Any]) -> Callable[..., Any]:
    """A refusal is returned as an observation, so it is not rolled back: Gitea keeps what it did before it refused."""

    def answer(self: "Gitea", owner: str, repo: str, **arguments: Any) -> Any:
        try:
            if not self.query("SELECT 1 FROM users WHERE lower(:owner) IN (login, 'acme')", owner=owner):
                raise not_found(f"user redirect does not exist [name: {owner.lower()}]", message="GetUserByName")
            if (owner.lower(), repo.lower()) != ("acme", "shop"):
                raise not_found()
            return method(self, **arguments)
        except Refusal as refusal:
            return refusal.reply.observation()

    return answer


class Gitea:
    def __init__(self, state: State) -> None:
        self.state = state

    def query(self, sql: str, **values: Any) -> list[dict[str, Any]]:
        return self.state.query(sql, values)

    @in_repository
    def issueListIssues(self, state: str = "open", labels: str = "", q: str = "", page: int = 1, limit: int = 0) -> Any:
        # A label that does not exist is dropped from the filter.
        wanted = {label["id"] for label in self._labels() if label["name"] in labels.split(",")}
        found = [
            issue
            for issue in self.query("SELECT * FROM issues WHERE :state IN (state, 'all') ORDER BY 1 DESC", state=state)
            if wanted <= {label["id"] for label in self._labels_of(issue["number"])}
            and self._mentions(issue, q.strip())
        ]
        return self._page(found, page, limit)

    @in_repository
    def issueGetIssue(self, index: int) -> Any:
        return self._whole(index)

    @in_repository
    def issueCreateIssue(self, body: dict[str, Any]) -> Any:
        self._require(body, "title")
        add = "INSERT INTO issues (title, body) VALUES (:title, :body) RETURNING number"
        ((number,),) = (
            row.values() for row in self.query(add, title=shortened(body["title"].strip()), body=body.get("body", ""))
        )
        return self._whole(number)

    @in_repository
    def issueEditIssue(self, index: int, body: dict[str, Any]) -> Any:
        self._issue(index)
        if body.get("title"):
            self.query("UPDATE issues SET title = :title WHERE number = :n", title=shortened(body["title"]), n=index)
        if "assignees" in body:
            users = [self._user(login) for login in body["assignees"]]
            others = "DELETE FROM assignees WHERE issue = :n AND user NOT IN (SELECT value FROM json_each(:users))"
            self.query(others, n=index, users=users)
            for user in users:
                self.query("INSERT OR IGNORE INTO assignees VALUES (:n, :user)", n=index, user=user)
        if body.get("state") not in (None, self._issue(index)["state"]):
            if body["state"] == "closed" and any(issue["state"] == "open" for issue in self._blockers(index)):
                raise Refusal(412, "cannot close this issue or pull request because it still has open dependencies")
            self.query("UPDATE issues SET state = :state WHERE number = :n", state=body["state"], n=index)
        return self._whole(index)

    @in_repository
    def issueListIssueDependencies(self, index: int) -> Any:
        cause = f"issue does not exist [id: 0, repo_id: {int(index > 0)}, index: {max(int(index), 0)}]"
        self._issue(index, not_found(cause, message="IsErrIssueNotExist"))
        return self._blockers(index)

    @in_repository
    def issueGetComments(self, index: int) -> Any:
        self._issue(index, Refusal(500, ""))
        comments = self._comments(index)
        return HttpReply(200, comments, {"X-Total-Count": len(comments)})

    @in_repository
    def issueCreateComment(self, index: int, body: dict[str, Any]) -> Any:
        self._require(body, "body")
        self._issue(index, Refusal(500, ""))
        self.query(f"INSERT INTO comments (issue, user, body) VALUES (:n, {AGENT}, :body)", n=index, body=body["body"])
        return self._comments(index)[-1]

    @in_repository
    def issueListLabels(self) -> Any:
        return HttpReply(200, labels := self._labels(), {"X-Total-Count": len(labels)})

    @in_repository
    def issueCreateLabel(self, body: dict[str, Any]) -> Any:
        self._require(body, "name", "color")
        color = body["color"].strip().lower()
        color = f"#{color}" if len(color) in (3, 6) else color
        if not re.fullmatch(r"#([0-9a-f]{6}|[0-9a-f]{3})", color):
            raise Refusal(422, f"invalid color: {color}")
        six = color[1:] if len(color) == 7 else "".join(2 * digit for digit in color[1:])
        add = "INSERT INTO labels (name, color) VALUES (:name, :color) RETURNING *"
        return self.query(add, name=body["name"], color=six)[0]

    @in_repository
    def issueAddLabel(self, index: int, body: dict[str, Any]) -> Any:
        self._issue(index)
        if len({isinstance(label, str) for label in body["labels"]}) > 1:
            raise Refusal(400, "labels should be an array of strings or integers")
        for label in self._labels():  # One that does not exist is passed over.
            if label["name"] in body["labels"] or label["id"] in body["labels"]:
                self.query("INSERT OR IGNORE INTO issue_labels VALUES (:n, :label)", n=index, label=label["id"])
        return self._labels_of(index)

    @in_repository
    def issueRemoveLabel(self, index: int, id: int) -> Any:
        self._issue(index)
        if not self.query("SELECT 1 FROM labels WHERE id = :id", id=id):
            raise Refusal(422, f"label does not exist [label_id: {min(int(id), 0)}]")
        self.query("DELETE FROM issue_labels WHERE issue = :n AND label = :id", n=index, id=id)

    @in_repository
    def repoGetAssignees(self) -> Any:
        return self.query("SELECT * FROM users ORDER BY login")

    def _issue(self, index: int, otherwise: Refusal | None = None) -> dict[str, Any]:
        for issue in self.query("SELECT * FROM issues WHERE number = :n", n=index):
            return issue
        raise otherwise or not_found()

    def _whole(self, index: int) -> dict[str, Any]:
        assigned = "SELECT login FROM assignees JOIN users ON id = user WHERE issue = :n ORDER BY assignees.rowid"
        return self._issue(index) | {
            "labels": self._labels_of(index),
            "assignees": self.query(assigned, n=index) or None,
        }

    def _page(self, issues: list[dict[str, Any]], page: int, limit: int) -> HttpReply:
        size = int(min(limit, LARGEST_PAGE) if limit > 0 else PAGE)
        start = int(max(page, 1) - 1) * size
        return HttpReply(200, issues[start : start + size], {"X-Total-Count": len(issues)})

    def _mentions(self, issue: dict[str, Any], words: str) -> bool:
        texts = [issue["title"], issue["body"], *(comment["body"] for comment in self._comments(issue["number"]))]
        return words == str(issue["number"]) or any(
            all(word in text.upper() for word in words.upper().split()) for text in texts
        )

    def _labels(self) -> list[dict[str, Any]]:
        return self.query("SELECT * FROM labels ORDER BY name, id")

    def _labels_of(self, index: int) -> list[dict[str, Any]]:
        on_it = "SELECT id, name FROM labels JOIN issue_labels ON label = id WHERE issue = :n ORDER BY name, id"
        return self.query(on_it, n=index)

    def _blockers(self, index: int) -> list[dict[str, Any]]:
        return self.query(
            "SELECT issues.* FROM dependencies JOIN issues ON number = blocked_by WHERE issue = :n", n=index
        )

    def _comments(self, index: int) -> list[dict[str, Any]]:
        on_it = "SELECT login, body FROM comments JOIN users ON users.id = user WHERE issue = :n ORDER BY comments.id"
        return [{"user": {"login": row["login"]}, "body": row["body"]} for row in self.query(on_it, n=index)]

    def _user(self, login: str) -> int:
        for user in self.query("SELECT id FROM users WHERE login = lower(:login)", login=login):
            return int(user["id"])
        raise Refusal(500, "")

    def _require(self, body: dict[str, Any], *names: str) -> None:
        for name in (name for name in names if not body[name]):
            raise Refusal(422, f"[{name.title()}]: Required")
