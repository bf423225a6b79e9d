"""The Lightning side: the module that wraps a learner, the trainer and its callbacks."""
