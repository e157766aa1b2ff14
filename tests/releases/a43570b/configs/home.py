def set_light(room: str, on: bool) -> str:
    """Switch a room's light on or off."""
    return f"The light in the {room} is {'on' if on else 'off'}."
