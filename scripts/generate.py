"""Rewrites the files that are generated from the models: python scripts/generate.py"""

import json
from pathlib import Path

from agent_mail_adapter.model.receipt import Receipt
from agent_mail_adapter.model.schemas import schema_of
from agent_mail_adapter.operations.table import OPERATIONS

CHECKOUT = Path(__file__).resolve().parents[1]


def schemas():
    models = {
        f"{name.replace(' ', '-')}.request": row.load()[0] for name, row in OPERATIONS.items()
    }
    return {
        f"schemas/{name}.json": json.dumps(schema_of(model), indent=2) + "\n"
        for name, model in {"receipt": Receipt, **models}.items()
    }


def generated():
    return schemas()


if __name__ == "__main__":
    for stale in CHECKOUT.glob("schemas/*.json"):
        stale.unlink()
    for name, content in generated().items():
        (CHECKOUT / name).write_text(content, encoding="utf-8")
