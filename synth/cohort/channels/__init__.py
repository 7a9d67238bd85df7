"""Channel metadata: units, sensors and physical bounds."""
