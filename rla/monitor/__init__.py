"""Console monitoring behind `rla.logger`: sections, loops and indicators."""
