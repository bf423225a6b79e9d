# @package _global_
# The cheapest plan, with no entropy, and W2. On one column, the quantile map.
model:
  name: exact_transport
  _target_: driftwork.methods.transport.exact.ExactTransport
  _problem_: source
  power: 2.0  # the cost is |x - y|^power / power
  cost: null  # or FILE.py:NAME, a function from (n, d) and (m, d) to (n, m)
