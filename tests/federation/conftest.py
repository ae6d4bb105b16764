from tests.extending.conftest import extend, serve_app, users

__all__ = ["extend", "serve_app", "users"]
