"""An experiment as a web page."""
