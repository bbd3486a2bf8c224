"""Writes docs/metrics.md from the catalog: python -m scripts.metrics_page"""

from pathlib import Path

from rl_exporter import catalog

PAGE = Path(__file__).parent.parent / "docs/metrics.md"
INTRODUCTION = """\
# Metrics

<!-- Written by `make generate` from rl_exporter/catalog.py. -->

Every series also has the labels `run` and `run_id`, and the run's own `labels`. Ratios run from
0 to 1. What is unknown is absent, and a hardware reading that stops being refreshed expires.
Counters start at 0 in each attempt. GPU series cover the cards in `CUDA_VISIBLE_DEVICES`, and `gpu`
is the index that `nvidia-smi` shows.

Rewards can be negative, so their histogram has no `_sum` or `_count`. A mean over five minutes is:

```text
(rate(rl_reward_positive_total[5m]) - rate(rl_reward_negative_total[5m]))
  / ignoring (le) rate(rl_episode_reward_bucket{le="+Inf"}[5m])
```

| metric | type | labels | meaning |
| --- | --- | --- | --- |
"""


def page() -> str:
    rows = (
        f"| `{m.name}` | {m.kind} | {', '.join(m.labels)} | {m.help} |\n" for m in catalog.METRICS
    )
    return INTRODUCTION + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page())
