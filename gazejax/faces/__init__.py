"""From uncropped photos and videos to the crops that a model reads."""
