"""What the commands beside training do: init, check, time, draw, report, convert and pack."""
