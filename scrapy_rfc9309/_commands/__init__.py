class RobotsCommand:
    pass
