# @package _global_
# Entropic optimal transport: a plan, its cost, and a map for new points.
steps: 20000        # the most iterations
model:
  name: sinkhorn
  _target_: driftwork.methods.transport.sinkhorn.Sinkhorn
  _problem_: source
  epsilon: null     # in the units of the cost; null: about a tenth of a column's variance
  tolerance: 0.0001 # on the summed L1 error of the plan's two marginals
  power: 2.0        # the cost is |x - y|^power / power
  cost: null        # or FILE.py:NAME, a function from (n, d) and (m, d) to (n, m)
  blockwise: false  # use memory linear in the number of points; otherwise up to 1 GB is kept
