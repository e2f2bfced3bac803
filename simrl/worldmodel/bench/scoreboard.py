"""The benchmark's scores as plain text, which is the same in a terminal of any width and in a log."""

from collections.abc import Mapping
from typing import Any

from simrl.worldmodel.bench.scores import MEASURES, Interval


def scoreboard(summary: Mapping[str, Any]) -> str:
    rows = [["domain", "valid", "failed", *MEASURES, "95% interval"]]
    for domain, scores in summary["domains"].items():
        means = [f"{scores[measure]['mean']:.2f}" if scores[measure] else "-" for measure in MEASURES]
        rows.append([domain, str(scores["valid"]), str(scores["failed"]), *means, _span(scores["total_score"])])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows]

    lines += ["", "Records: {records}, valid: {valid}, failed: {failed}".format(**summary)]
    if overall := summary["overall"]:
        if summary["failed"]:
            floor = overall["mean"] * summary["valid"] / summary["records"]
            lines.append(f"  Failed records are left out. Counted as 0, they would bring the score to {floor:.2f}.")
        domains, scored = summary["mean_of_domains"], sum(bool(each["valid"]) for each in summary["domains"].values())
        lines += [
            f"Overall: {overall['mean']:.2f}",
            f"  The mean over records; 95% interval {_span(overall)}, from {summary['trajectories']} trajectories.",
            f"Mean of domains: {domains['mean']:.2f}",
            f"  As in the paper's table, here of {scored}; 95% interval {_span(domains)}.",
        ]
    return "\n".join(lines)


def _span(interval: Interval | None) -> str:
    return f"{interval['low']:.2f} to {interval['high']:.2f}" if interval else "-"
