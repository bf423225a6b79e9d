# For reflow and consistency: the data of the run named by model.teacher.
name: teacher
_model_: consistency
