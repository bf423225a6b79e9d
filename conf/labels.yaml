# The keys of summary.json that the terminal and the report show, in order, with their labels.
environment: environment
free_energy: free energy
log_z: log Z
log_z_exact: log Z, exact
survey_log_z: log Z, by the warm-up
second_survey_log_z: log Z, by a second warm-up
log_z_ti: log Z, by integration
elbo: ELBO
log_z_upper: upper bound on log Z
eubo: EUBO
ess: ESS, as a fraction
ess_bulk: effective draws, bulk
ess_tail: effective draws, tails
r_hat: R-hat
pareto_k: Pareto k
acceptance: acceptance
step_bias: step-size bias
test_log_prob: held-out log-density
gaussian_log_prob: a fitted Gaussian's
independent_log_prob: that of independent tokens
log_prob_gain: gain over it
sliced_w2: sliced W2
backward_sliced_w2: sliced W2, backwards
divergence: Sinkhorn divergence
mmd: MMD
ks: KS gap of the worst column
nearest_distance: to the nearest training row
copies: share of near copies
train_rows: rows trained on
test_rows: rows kept for testing
components: Gaussians in the mixture
return_mean: mean return
return_std: its spread over episodes
random_return: return of random actions
episode_length: steps in an episode
value_error: relative error of Q
value_shape_error: the same, less its mean
action_error: relative error of actions
value: value
value_exact: value, exact
simulated_value: value, by simulation
probability: probability
probability_exact: probability, exact
simulated_probability: probability, by simulation
reward: mean reward of this control
u0: first control at the start
time_step_bias: time-step bias
control_error: relative error of the control
residual: error in Pontryagin's condition
delta_f: ΔF, by Bennett
delta_f_exact: ΔF, exact
jarzynski_forward: ΔF, by Jarzynski
crooks_slope: slope of the Crooks plot
work: mean work
given_work: that of the given protocol
geodesic_work: that of the geodesic
thermodynamic_length: thermodynamic length
heat: mean heat
entropy_production: entropy production
speed_limit: its speed limit
kl: KL from the base
constraint_error: largest miss of an average
moment_miss: worst miss of a moment, over chance
minimum: minimum
agreeing_starts: starts that reached it
cost: mean cost
w2: W2
action: action, ∫ E|v|² dt
path_kl: KL from the reference
epsilon: ε
marginal_error: error of the marginals
energy: energy, without entropy
collective_energy: its collective part
step_error: error from the step size
moment_error: error of mean or std
variance_ratio: share of the true variance
converged: converged
temperature: temperature
dim: dimension
steps: steps
best_step: weights kept from step
target_evaluations: target evaluations
train_seconds: seconds to fit
reliable: reliable
