"""What an adapter implements, and the registry through which the other layers reach adapters."""
