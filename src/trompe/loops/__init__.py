"""What runs the attack path many times for one answer."""
