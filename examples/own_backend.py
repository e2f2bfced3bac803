"""A backend and grader of your own: a benchmark whose class holds the state and gives the verdict.

`Ledger` stands for the benchmark, and knows nothing of simrl. `Bank` is all that own_backend.yaml needs to run it.
"""

import simrl


class Ledger:
    def __init__(self, balances: dict[str, int]):
        self.balances = balances

    def balance(self, account: str) -> dict[str, int]:
        return {"balance": self.balances[account]}

    def transfer(self, source: str, target: str, amount: int) -> dict[str, int]:
        if not 0 < amount <= self.balances[source]:
            raise ValueError("The amount must be positive, and at most the balance.")
        self.balances[target] += amount
        self.balances[source] -= amount
        return {"moved": amount}


class Bank:
    def reset(self, task: simrl.Task) -> None:
        amount = task.vars["amount"]
        self.ledger = Ledger({"checking": 90, "savings": 10})
        self.expected = {"checking": 90 - amount, "savings": 10 + amount}

    def call(self, call: simrl.Call) -> dict[str, int]:
        try:
            return getattr(self.ledger, call.name)(**call.arguments)
        except ValueError as error:
            raise simrl.ToolError(str(error)) from None

    def grade(self, answer: str) -> bool:
        return self.ledger.balances == self.expected
