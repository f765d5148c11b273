from tests.runtime.conftest import driver, gpu

__all__ = ["driver", "gpu"]
