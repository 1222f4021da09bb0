from tests.trees.conftest import mover

__all__ = ["mover"]
