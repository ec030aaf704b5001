"""Process groups, and what starts and joins their ranks."""
