"""The dashboard and the rules, as the chart ships them."""

import json
from pathlib import Path

from ruamel.yaml import YAML

ROOT = Path(__file__).parents[2]
RULES_PATH = ROOT / "helm/tailrace/files/alerts.yaml"
RULES = [rule for group in YAML(typ="safe").load(RULES_PATH)["groups"] for rule in group["rules"]]
DASHBOARD = json.loads(RULES_PATH.with_name("dashboard.json").read_text(encoding="utf-8"))


def dashboard_queries(topology, span):
    """By title, with Grafana's variables filled in."""
    queries = {annotation["name"]: annotation["expr"] for annotation in DASHBOARD["annotations"]["list"]}
    for panel in DASHBOARD["panels"]:
        queries |= {f"{panel['title']} {own['refId']}": own["expr"] for own in panel.get("targets", ())}
    return {
        title: query.replace("$topology", topology)
        .replace("$namespace", "")
        .replace("$__rate_interval", span)
        .replace("$__range", span)
        for title, query in queries.items()
    }
