"""Draws the repository that a task starts from."""

from random import Random

PARTS = ("Cart", "Search", "Login", "Checkout", "Invoice", "Export", "Upload", "Filter", "Wishlist", "Coupon")
TROUBLES = ("is slow", "crashes", "hangs", "loses data", "shows a typo", "times out", "is blank", "needs tests")
LABELS = ("bug", "docs", "perf", "security", "design", "urgent", "backlog", "mobile")
TEAMS = ("Payments", "Storage", "Frontend", "Network")


def repository(rng: Random) -> dict:
    """More open issues than Gitea puts on a page, whatever the limit. Some labels do not exist yet."""
    titles = rng.sample([f"{part} {trouble}" for part in PARTS for trouble in TROUBLES], rng.randint(62, 72))
    new_title = titles.pop()
    first = rng.randint(1, 300)
    numbers = range(first, first + len(titles))
    closed = {*numbers[: rng.randint(0, 4)], *rng.sample(numbers, 6)}
    labels = rng.sample(LABELS, 5)
    blocked, blocker = rng.sample([number for number in numbers if number not in closed], 2)
    rotas = rng.sample(range(1, 10), len(TEAMS))
    users = [("agent", ""), *((f"rota{n}", f"{team} on-call") for n, team in zip(rotas, TEAMS, strict=True))]
    tables = {
        "users": [{"id": n, "login": login, "full_name": name} for n, (login, name) in enumerate(users, 1)],
        "labels": [{"id": n, "name": name, "color": f"{rng.getrandbits(24):06x}"} for n, name in enumerate(labels, 1)],
        "issues": [
            {"number": n, "title": title, "state": "closed" if n in closed else "open"}
            for n, title in enumerate(titles, first)
        ],
        "issue_labels": [
            {"issue": n, "label": label} for label in range(1, 6) for n in rng.sample(numbers, rng.randint(2, 7))
        ],
        "assignees": [{"issue": n, "user": rng.randint(2, 5)} for n in rng.sample(numbers, 20)],
        "dependencies": [{"issue": blocked, "blocked_by": blocker}],
        "comments": [{"issue": n, "user": rng.randint(2, 5), "body": "Seen again."} for n in rng.sample(numbers, 8)],
    }
    new_label = rng.choice([name for name in LABELS if name not in labels])
    asked_label = rng.choice([new_label, rng.choice(labels)])
    return {
        "state": {"tables": tables},
        "vars": {"new_title": new_title, "new_label": new_label, "asked_label": asked_label},
    }
