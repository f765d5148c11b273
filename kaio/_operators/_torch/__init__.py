"""Calls an operator so that autograd, torch.compile and other tracers of torch follow it."""
