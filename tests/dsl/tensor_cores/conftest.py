from tests.runtime.conftest import driver, either, gpu

__all__ = ["driver", "either", "gpu"]
