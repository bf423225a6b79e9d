"""Run folders: making, opening, evaluating and reporting them."""
