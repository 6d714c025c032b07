"""The last step of planning: make what a plan grants and the host lacks. Landlock can grant only what exists."""

import os

from jailbind.jail.facts import Facts


def provision(facts: Facts) -> None:
    for supply in facts.supplies:
        for provide in supply.provide:
            provide()
    for path in facts.write:
        if not os.path.lexists(path):
            os.makedirs(path, exist_ok=True)
