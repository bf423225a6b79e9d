# A harmonic trap that is dragged, stiffened, or both.
name: trap
_target_: driftwork.problems.driven.Trap
_model_: switching
distance: 3.0
stiffness: 1.0  # at the end; it starts at 1
duration: 2.0
time_steps: 400
protocol: null  # a table with the column t and one for each knob; null: a straight line
