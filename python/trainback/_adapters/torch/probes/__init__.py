"""What a replay is shown of a step's modules and operators."""
