from tests.chat import HANG, SECRET

__all__ = ["HANG", "SECRET"]
