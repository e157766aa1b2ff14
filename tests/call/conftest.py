from tests.call.rig import caller  # noqa: F401
