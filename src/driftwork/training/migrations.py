"""Bringing a checkpoint of an earlier format version to the current one, as it is read."""

import re
from typing import Any

FORMAT_VERSION = 2
# From version 1: a pattern of the old path within the state dict, and the key's new name.
_RENAMED = {
    r".*/survey": "warmup",
    r".*(?<!/assessment)/doubts": "warnings",
    r".*(?<!/assessment)/figures": "metrics",
    r".*/lanes": "vector_env",
    r".*/paths/hints": "features",
    r".*/start/chart": "data_transform",
    r".*/atlas": "preconditioner",
    r".*/taught": "seen",
    r".*/height": "log_prob",
}
# The same for the parts of a weight's name.
_RENAMED_MODULES = {
    r"^method\.pupil\.": "method.proposal.",
    r"^(method\.(network|selection\.(average|best))\.)say$": r"\1blend_weight",
}


def migrate(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Change `checkpoint` in place. One of version 1 does not say its version."""
    if checkpoint.setdefault("format_version", 1) == 1:
        state = _renamed(checkpoint["state_dict"], "")
        for old, new in _RENAMED_MODULES.items():
            state = {re.sub(old, new, key): value for key, value in state.items()}
        state.setdefault("method._extra_state", None)
        state |= {k: _by_attribute(k, v) for k, v in state.items() if k.endswith("._extra_state")}
        checkpoint |= {"state_dict": state, "format_version": FORMAT_VERSION}
    return checkpoint


def _by_attribute(key: str, state: Any) -> dict[str, Any]:
    """In version 1 each class stored its state in a form of its own, which its keys tell."""
    if not isinstance(state, dict):
        named = dict(zip(["points", "values"], state or [], strict=False))
        return {"estimate": state} if isinstance(named.get("points"), dict) else named
    if key != "method._extra_state":
        return {"record" if "selection" in key else "buffer": state}
    if "vector_env" in state:
        state |= zip(["steps", "best_step", "score_at"], state.pop("progress"), strict=True)
        if "updates" in state:
            state["updated"], state["unit"], state["_refreshed"], tuned = state.pop("updates")
            state["alpha"] = {"tuned": tuned}
    elif state.keys() == {"points", "epsilon", "found"}:
        state |= {"snapshots": state.pop("points"), "_epsilon": state.pop("epsilon")}
    elif state.keys() == {"warmup", "buffer"}:
        state["found"] = state.pop("warmup")
    elif "layout" not in state and state.keys() != {"sweeps", "converged"}:
        names = {"scored": "layout", "seen": "progress", "assessment": "solution"}
        return {next((names[each] for each in names if each in state), "found"): state}
    return {name: value for name, value in state.items() if value is not None}


def _renamed(state: Any, path: str) -> Any:
    if not isinstance(state, dict):
        return state
    renamed = {}
    for key, value in state.items():
        names = (new for old, new in _RENAMED.items() if re.fullmatch(old, f"{path}/{key}"))
        renamed[next(names, key)] = _renamed(value, f"{path}/{key}")
    return renamed
