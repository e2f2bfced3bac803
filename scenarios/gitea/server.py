"""Runs the real Gitea for the scenario, and copies a task's tables into and out of Gitea's own database.

    server.py start SCRATCH PORT
    server.py load SCRATCH DATABASE      with the API's token in GITEA_TOKEN
    server.py dump SCRATCH DATABASE

The policy's calls go straight to Gitea. The SQL is written for the tables of Gitea 1.25.
"""

import hashlib
import os
import pwd
import shutil
import sqlite3
import sys
from pathlib import Path

SETTINGS = """\
RUN_MODE = prod
WORK_PATH = {home}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://localhost/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {home}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 10000
[security]
INSTALL_LOCK = true
[service]
DISABLE_REGISTRATION = true
[oauth2]
ENABLED = false
; No cache or search index may outlive a load.
[cache]
ITEM_TTL = -1
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[log]
LEVEL = Warn
"""

EMPTIED = (
    *("user", "access_token", "repository", "repo_unit", "collaboration", "access", "label", "issue", "issue_index"),
    *("issue_label", "issue_assignees", "issue_dependency", "comment", "issue_user", "issue_watch", "watch"),
    *("issue_content_history", "notification", "action", "sqlite_sequence"),
)

# acme is an organization, and the token is that of `agent`. An issue's id is also its number.
LOAD = """
INSERT INTO user (id, name, lower_name, full_name, email, passwd, avatar, avatar_email, is_active, type)
SELECT id, login, login, full_name, login || '@example.com', '', '', '', 1, 0 FROM task.users
UNION ALL SELECT 1000, 'acme', 'acme', '', '', '', '', '', 1, 1;
INSERT INTO access_token (id, uid, name, token_hash, token_salt, token_last_eight, scope)
SELECT 1, id, 'simrl', :hash, 'salt', :last_eight, 'write:issue,read:repository' FROM task.users WHERE login = 'agent';
INSERT INTO repository (id, owner_id, owner_name, name, lower_name, is_empty, is_private, num_issues, num_closed_issues)
VALUES (1, 1000, 'acme', 'shop', 'shop', 1, 1, 0, 0);
INSERT INTO repo_unit (repo_id, type, config) VALUES (1, 1, NULL), (1, 2, '{"EnableDependencies": true}');
INSERT INTO collaboration (repo_id, user_id, mode) SELECT 1, id, 2 FROM task.users;
INSERT INTO access (repo_id, user_id, mode) SELECT 1, user_id, mode FROM collaboration;
INSERT INTO label (id, repo_id, org_id, name, color, exclusive, archived_unix)
SELECT id, 1, 0, name, '#' || color, 0, 0 FROM task.labels;
INSERT INTO issue (
    id, `index`, repo_id, poster_id, name, content, is_closed, is_pull, milestone_id, num_comments, created_unix
)
SELECT number, number, 1, 1, title, body, state = 'closed', 0, 0, 0, 1500000000 + number FROM task.issues;
INSERT INTO issue_index SELECT 1, coalesce(max(number), 0) FROM task.issues;
INSERT INTO issue_label (issue_id, label_id) SELECT issue, label FROM task.issue_labels;
INSERT INTO issue_assignees (issue_id, assignee_id) SELECT issue, user FROM task.assignees;
INSERT INTO issue_dependency (user_id, issue_id, dependency_id) SELECT 1, issue, blocked_by FROM task.dependencies;
INSERT INTO comment (type, issue_id, poster_id, content, created_unix)
SELECT 0, issue, user, body, 1500000000 + id FROM task.comments ORDER BY id
"""

DUMP = {
    "labels": "SELECT id, name, substr(color, 2) FROM label",
    "issues": "SELECT id, name, content, iif(is_closed, 'closed', 'open') FROM issue",
    "issue_labels": "SELECT issue_id, label_id FROM issue_label",
    "assignees": "SELECT issue_id, assignee_id FROM issue_assignees",
    "dependencies": "SELECT issue_id, dependency_id FROM issue_dependency",
    # Gitea keeps events, such as a closing, among the comments.
    "comments": "SELECT row_number() OVER (ORDER BY id), issue_id, poster_id, content FROM comment WHERE type = 0",
}


def start(home: Path, port: str) -> None:
    if not (gitea := shutil.which("gitea")):
        sys.exit("there is no `gitea` on PATH; install Gitea 1.25, as with `conda install -c conda-forge gitea=1.25`")
    home.mkdir()
    (home / "app.ini").write_text(SETTINGS.format(home=home, port=port))
    if os.geteuid() == 0:  # Gitea refuses to run as root.
        nobody = pwd.getpwnam("nobody")
        home.parent.chmod(0o711)
        for path in (home, home / "app.ini"):
            os.chown(path, nobody.pw_uid, nobody.pw_gid)
        os.setgroups([])
        os.setgid(nobody.pw_gid)
        os.setuid(nobody.pw_uid)
    home.chmod(0o700)
    os.chdir(home)
    os.execve(gitea, [gitea, "web", "--config", str(home / "app.ini")], {"HOME": str(home), "PATH": os.environ["PATH"]})


def load(gitea: sqlite3.Connection) -> None:
    token = os.environ["GITEA_TOKEN"]
    values = {
        "hash": hashlib.pbkdf2_hmac("sha256", token.encode(), b"salt", 10_000, 50).hex(),
        "last_eight": token[-8:],
    }
    for statement in (*(f"DELETE FROM main.{table}" for table in EMPTIED), *LOAD.split(";")):
        gitea.execute(statement, values)


def dump(gitea: sqlite3.Connection) -> None:
    for table, query in DUMP.items():
        gitea.execute(f"DELETE FROM task.{table}")
        gitea.execute(f"INSERT INTO task.{table} {query}")


def main(action: str, scratch: str, argument: str) -> None:
    home = Path(scratch, "gitea")
    if action == "start":
        return start(home, argument)
    gitea = sqlite3.connect(home / "gitea.db", timeout=10)
    gitea.execute("ATTACH ? AS task", [argument])
    gitea.execute("PRAGMA task.synchronous = OFF")
    with gitea:
        {"load": load, "dump": dump}[action](gitea)
    return gitea.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
