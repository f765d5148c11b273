"""Calls an operator so that it works under autograd, torch.compile and torch's other tracers."""
