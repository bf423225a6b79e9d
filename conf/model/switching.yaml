# @package _global_
# Turn a potential's knobs, forwards and reversed: work, heat, entropy production and ΔF.
model:
  name: switching
  _target_: driftwork.methods.thermodynamics.switching.Switching
  _problem_: system
  _task_: driftwork.tasks.driven.task.DrivenTask
  _demo_: trap
  paths: 20000  # in each direction
