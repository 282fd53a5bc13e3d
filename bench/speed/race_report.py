"""Turn the race's stored results into Markdown tables and the README's chart."""

from html import escape
from typing import Any

from harness.training import Figures
from speed.multiply_adds import plain_count

# One part's JSON file.
Result = dict[str, Any]

PROFILED = ["din", "deepctr", "dlrm", "feed"]
CHARTED = {model: model for model in PROFILED} | {"cluster": "deepctr, cluster"}
TITLES = {
    "feed": "`feed`",
    "baseline": "`feed`, against an older xdl",
    "cluster": "`deepctr`, 2 servers and 2 asynchronous workers",
    "logistic": "Logistic regression, the whole process",
}
CHART_WIDTH = 760
LONGEST_BAR = 350


def print_table(head: list[str], rows: list[list[str]]) -> None:
    if not rows:
        return
    print("|", " | ".join(head), "|")
    print("|" + "---|" * len(head))
    for row in rows:
        print("|", " | ".join(row), "|")
    print()


def speed(side: Figures) -> str:
    return f"{round(side['samples_per_s'], -2):,.0f}"


def fastest_peer(result: Result) -> Figures:
    return max(result["peers"].values(), key=lambda peer: peer["samples_per_s"])


def ratio(result: Result, peer: Figures) -> str:
    """The ratio against the fastest peer is bold."""
    text = f"{result['xdl']['samples_per_s'] / peer['samples_per_s']:.2f}"
    return f"**{text}**" if peer is fastest_peer(result) else text


def print_libraries(results: dict[str, Result]) -> None:
    """One row for each model that races PyTorch's two libraries and nothing else."""
    head = ["Workload", "xdl", "PyTorch, oneDNN", "Ratio", "PyTorch, MKL", "Ratio"]
    head += ["Test AUC: xdl; PyTorch", "Peak MiB: xdl; PyTorch"]
    rows = []
    for model in PROFILED:
        if model in TITLES or model not in results:
            continue
        result = results[model]
        ours = result["xdl"]
        row = [f"`{model}`", speed(ours)]
        for peer in result["peers"].values():
            row += [speed(peer), ratio(result, peer)]
        best = fastest_peer(result)
        row.append(f"{ours['auc']:.4f}; {best['auc']:.4f}")
        row.append(f"{ours['peak_mib']:,}; {best['peak_mib']:,}")
        rows.append(row)
    print_table(head, rows)


def print_sides(part: str, result: Result) -> None:
    """One row for each side. Logistic regression has seconds, since whole processes race there."""
    is_whole = part == "logistic"
    rows = []
    for name, side in {"xdl": result["xdl"], **result["peers"]}.items():
        pace = f"{side['wall_s']:.2f}" if is_whole else speed(side)
        rows.append(
            [name, pace, "" if name == "xdl" else ratio(result, side), f"{side['auc']:.4f}"]
        )
    print_table([TITLES[part], "Seconds" if is_whole else "Samples/s", "Ratio", "Test AUC"], rows)


def print_limits(results: dict[str, Result]) -> None:
    """The limit is the speed of two cores that do nothing but the multiply-adds that xdl did."""
    profiled = {
        model: results[model] for model in PROFILED if "peak_gflops" in results.get(model, {})
    }
    if not profiled:
        return
    peak = max(result["peak_gflops"] for result in profiled.values())
    print(f"One core peaks at {peak} GFLOP/s.\n")
    head = ["Workload", "Multiply-adds a sample: plain", "Done", "Limit, samples/s", "Reached"]
    head.append("Time in: the dense tower; the tables; waiting for data")
    head.append("Time that only one thread can use")
    rows = []
    for model, result in profiled.items():
        ours = result["xdl"]
        # Two cores do a multiply-add, which is two operations, as fast as one core does one.
        limit = peak * 1e9 / ours["multiply_adds"]
        tables = ours["pull_share"] + ours["push_share"]
        shares = ours["compute_share"], tables, ours["read_share"] + ours["wait_share"]
        row = [f"`{model}`", f"{plain_count(model):,}", f"{ours['multiply_adds']:,}"]
        row += [f"{round(limit, -3):,.0f}", f"{ours['samples_per_s'] / limit:.0%}"]
        row.append("; ".join(f"{100 * share:.1f}" for share in shares) + "%")
        row.append(f"{ours['serial_share']:.1%}")
        rows.append(row)
    print_table(head, rows)


def print_variants(results: dict[str, Result]) -> None:
    head = ["Workload", "Speed on 1 thread, against 2", "With AVX2, against AVX-512"]
    head.append("With `bf16`, against `f32` (its AUC)")
    rows = []
    for model in PROFILED:
        if not (runs := results.get(f"{model}-variants")):
            continue
        plain = runs["plain"]["samples_per_s"]
        row = [f"`{model}`"]
        for way in ("one_thread", "avx2", "bf16"):
            row.append(f"{runs[way]['samples_per_s'] / plain:.2f}" if way in runs else "")
        if "bf16" in runs:
            row[-1] += f" ({runs['bf16']['auc']:.4f})"
        rows.append(row)
    print_table(head, rows)


def print_tables(results: dict[str, Result]) -> None:
    print_libraries(results)
    for part in TITLES:
        if part in results:
            print_sides(part, results[part])
    print_limits(results)
    print_variants(results)


def bars(part: str, result: Result) -> dict[str, float]:
    """Return each side's speed. Each form of `feed` has only its faster library."""
    speeds = {"xdl": result["xdl"]["samples_per_s"]}
    for name, peer in result["peers"].items():
        label = name.partition(",")[0] if part == "feed" else name
        speeds[label] = max(speeds.get(label, 0), peer["samples_per_s"])
    return speeds


def chart(results: dict[str, Result], hardware: str) -> str:
    groups = {title: bars(part, results[part]) for part, title in CHARTED.items()}
    scale = LONGEST_BAR / max(max(speeds.values()) for speeds in groups.values())
    parts = []

    def text(x: float, y: float, words: str, style: str = "") -> None:
        parts.append(f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>')

    text(16, 26, "Training samples a second, in f32", 'font-size="15" font-weight="600"')
    text(16, 44, hardware, 'fill="#647082"')
    y = 58
    for title, speeds in groups.items():
        text(16, y + 13, title, 'font-weight="600"')
        for side, own in speeds.items():
            colour = "#2f6fde" if side == "xdl" else "#b6bfcc"
            size = f'width="{own * scale:.0f}" height="16"'
            parts.append(f'<rect x="130" y="{y}" {size} rx="3" fill="{colour}"/>')
            label = f"{side} {round(own, -2):,.0f}"
            if side != "xdl":
                label += f"; xdl is {speeds['xdl'] / own:.1f}\N{MULTIPLICATION SIGN}"
            text(136 + own * scale, y + 13, label)
            y += 19
        y += 12
    size = f'width="{CHART_WIDTH}" height="{y}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} fill="#1c2430" '
    head += 'font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
