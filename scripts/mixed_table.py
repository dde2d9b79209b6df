"""A generated table of accounts with 20 mixed columns, 8% of them fraudulent, and links between them.

python scripts/mixed_table.py ROWS FOLDER writes nodes.csv and edges.csv there.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

WORDS = np.array([f"{first}{second}" for first in ("re", "pay", "in", "con", "ex") for second in range(600)])
TAGS = np.array([f"tag{number}" for number in range(40)])


def generate(rows: int, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    rng = np.random.default_rng(seed)

    def blanked(values, share):
        return pd.Series(values).where(rng.random(rows) >= share)

    def skewed(count, *shape):
        return (count * rng.random((rows, *shape)) ** 3).astype(int)

    def joined(parts, separator):
        return [separator.join(row) for row in parts.tolist()]

    amount, age, income = (
        rng.lognormal(7, 1.2, rows),
        rng.integers(18, 90, rows),
        rng.lognormal(10.5, 0.5, rows),
    )
    channel, country, city, merchant = rng.integers(4, size=rows), skewed(30), skewed(400), skewed(3000)
    opened, seen = rng.integers(3000, size=rows), rng.integers(90 * 86_400, size=rows)
    verified, tags, words = rng.random(rows) < 0.7, skewed(len(TAGS), 3), skewed(len(WORDS), 8)
    risk = 0.6 * np.log(amount) + 1.2 * (channel == 2) + 1.2 * (country % 7 == 3) - 1.2 * verified
    risk += (
        1.5 * (opened > 2600)
        + 1.2 * (seen // 3600 % 24 < 5)
        + 1.2 * (tags == 2).any(1)
        + 1.5 * (words == 1).any(1)
    )
    risk += rng.logistic(size=rows)
    is_fraud = risk > np.quantile(risk, 0.92)
    nodes = pd.DataFrame(
        {
            "id": [f"A{row:07}" for row in range(rows)],
            "serial": 500_000 + rng.permutation(rows),
            "amount": blanked([f"{value:,.2f}" for value in amount], 0.03),
            "age": blanked(age, 0.05),
            "income": blanked([f"${value:,.0f}" for value in income], 0.1),
            "logins": rng.poisson(5, rows),
            "score": rng.normal(size=rows).round(4),
            "balance": rng.normal(0, 900, rows).round(2),
            "usage": [f"{value}%" for value in rng.integers(100, size=rows)],
            "channel": np.array(["web", "branch", "app", "phone"])[channel],
            "country": blanked([f"C{value:02}" for value in country], 0.02),
            "city": [f"Town{value}" for value in city],
            "merchant_id": merchant,
            "plan": np.array(["free", "plus", "pro"])[rng.integers(3, size=rows)],
            "verified": blanked(np.where(verified, "yes", "no"), 0.02),
            "newsletter": rng.random(rows) < 0.4,
            "opened": (pd.Timestamp("2016-01-01") + pd.to_timedelta(opened, "D")).strftime("%d/%m/%Y"),
            "last_seen": pd.Timestamp("2024-04-01") + pd.to_timedelta(seen, "s"),
            "tags": joined(TAGS[tags], "|"),
            "note": blanked(joined(WORDS[words], " "), 0.1),
            "email": [f"user{row}@example.org" for row in rng.permutation(rows)],
            "label": np.where(is_fraud, "fraud", "fine"),
        }
    )
    ends = rng.integers(rows, size=(2, 2 * rows))  # at random, so that only the columns tell
    return nodes, pd.DataFrame(
        {"source": nodes["id"].to_numpy()[ends[0]], "target": nodes["id"].to_numpy()[ends[1]]}
    )


if __name__ == "__main__":
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    for name, table in zip(("nodes", "edges"), generate(int(sys.argv[1])), strict=True):
        table.to_csv(Path(sys.argv[2], f"{name}.csv"), index=False)
