"""The warm-up: where a target lies, how wide it is, and which modes it has."""
