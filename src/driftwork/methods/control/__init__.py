"""Methods that steer a dynamical system."""
